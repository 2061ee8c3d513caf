"""What is to be learnt: the targets, the split, and facts about the columns."""
