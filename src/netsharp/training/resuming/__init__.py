"""Stopping a run safely, and taking it up again."""
