"""Scheduling: the passes that decide how and when loop nests run, and where their buffers lie."""
