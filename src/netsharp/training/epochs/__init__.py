"""The training step, and running it over the rows."""
