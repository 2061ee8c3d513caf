"""What learns it: the network, its inputs, its loss, its recipe and its updates."""
