"""`auto`, the default for tables: a blend of networks, trees and a linear model. See docs/tables.md."""
