"""`auto`, the default for tables: a blend of a network, trees and a linear model. See docs/tables.md."""
