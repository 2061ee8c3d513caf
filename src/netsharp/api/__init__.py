"""What Python users and the commands call: a function for each command, and `load`.

Nothing is imported here, so that loading a model doesn't import training.
"""
