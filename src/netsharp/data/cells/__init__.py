"""What the text of a cell means: a number, a date, a time, a category or a gap."""
