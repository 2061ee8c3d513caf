"""The default network for tables, and its recipe. docs/tables.md gives the reasons."""
