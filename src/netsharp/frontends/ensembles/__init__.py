"""Other libraries' ensembles of trees. Each reader lists their nodes, and `trees.py` makes forests of those."""
