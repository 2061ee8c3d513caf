"""Routines: machine code for what a graph cannot say, such as a solver's loops or a search in a tree.

Sizes are arguments, so each is compiled once for a processor and not for each shape.
"""

from netsharp.llvm.routines.dispatch import Fixed, Scratch, Team, aligned, routine, team_routine
from netsharp.llvm.routines.language import Code, Memory, Term

__all__ = ["Code", "Fixed", "Memory", "Scratch", "Team", "Term", "aligned", "routine", "team_routine"]
