"""The default network for tables, and its recipe. docs/tables.md gives the reasons."""

from netsharp.training.recipes.tables.designer import design_for_table, suits_table

__all__ = ["design_for_table", "suits_table"]
