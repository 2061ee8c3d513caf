"""Training: from a network and arrays to a model."""
