"""Back ends. Each turns a program into a `Runner`, and knows nothing of where the graph came from."""
