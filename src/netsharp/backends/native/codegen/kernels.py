"""The stages' functions. Like layers give like stages, whose function is written only once."""

from collections.abc import Hashable
from dataclasses import fields, is_dataclass

from netsharp.backends.native.codegen.expressions import Argument
from netsharp.backends.native.codegen.microkernel import emit_stage
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Buffer, Expr
from netsharp.backends.native.ir.stages import Stage
from netsharp.backends.native.schedule.memory_planning import MemoryPlan
from netsharp.llvm.module import Module

_IGNORED_FIELDS = ("after", "name")


class Kernels:
    def __init__(self, module: Module, plan: MemoryPlan) -> None:
        self._module, self._plan = module, plan
        self._written: dict[Hashable, tuple[str, list[Argument], list[Buffer]]] = {}

    def of(self, stage: Stage) -> tuple[str, list[Argument]]:
        """The name of the stage's function in the module, and the arguments that it takes."""
        form, buffers = self._form(stage)
        if form not in self._written:
            kernel = emit_stage(stage, self._plan, self._module.target)
            self._written[form] = self._module.add(kernel.f), list(kernel.arguments), buffers
        name, arguments, originals = self._written[form]
        own: dict[Argument, Argument] = dict(zip(originals, buffers, strict=True))
        return name, [own.get(argument, argument) for argument in arguments]

    def _form(self, stage: Stage) -> tuple[Hashable, list[Buffer]]:
        """All that the stage's code depends on, and its buffers, which that knows only by their order."""
        seen: dict[Buffer | Expr, int] = {}

        def form(x: object) -> Hashable:
            if isinstance(x, Buffer | Expr):
                if x in seen:
                    return seen[x]
                seen[x] = len(seen)
            if isinstance(x, Index):
                return x.offset, *((form(atom), factor) for atom, factor in x.terms.items())
            if isinstance(x, tuple | list):
                return tuple(map(form, x))
            if isinstance(x, Axis):
                return x
            if not is_dataclass(x):
                return repr(x)  # because 0.0 equals -0.0
            own = [form(getattr(x, field.name)) for field in fields(x) if field.name not in _IGNORED_FIELDS]
            if isinstance(x, Buffer) and x in self._plan.slots:
                own += [self._plan.slots[x].layout, x in self._plan.far]
            return type(x).__name__, *own

        return form(stage), [x for x in seen if isinstance(x, Buffer)]
