"""What Python users and the commands call: training, comparing, and loading and describing a model.

Nothing is imported here, so that loading a model doesn't import training.
"""
