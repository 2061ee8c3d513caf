"""The table of ATen's operations. Each rule takes that operation's arguments, and calls `nn`.

A name stands for all its overloads, and for the form that writes in place. The interpreter drops the keywords
for a type or a device, and converts each result, so no rule deals with those.
"""

from netsharp.frontends.torch.rules import arithmetic, creation, layers, layout

RULES = layout.RULES | arithmetic.RULES | creation.RULES | layers.RULES
