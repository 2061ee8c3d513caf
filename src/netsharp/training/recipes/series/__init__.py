"""The network that is chosen for [rows, steps, channels]: random convolutions under a linear head."""
