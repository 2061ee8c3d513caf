"""Other libraries' ensembles of trees. A reader lists their nodes, and `trees.py` makes forests of them."""
