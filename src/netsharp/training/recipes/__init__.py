"""The recipes, each of which makes a `Design` for a `Problem`: a network, its loss and how to train it."""
