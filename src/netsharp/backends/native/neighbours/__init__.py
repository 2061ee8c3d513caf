"""The graph's `Nearest`: an exact search with an index in this process, and a plain scan in exports."""
