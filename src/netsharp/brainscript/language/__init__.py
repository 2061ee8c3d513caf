"""The network language: text -> tokens -> syntax tree -> values, each computed when it is first needed."""
