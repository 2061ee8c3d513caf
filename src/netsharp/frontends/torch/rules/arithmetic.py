"""Rules for arithmetic on tensors and on sizes, for products and for reductions."""

import math
import operator
from typing import Any

from netsharp import nn
from netsharp.errors import ShapeError
from netsharp.frontends.torch import rearranging as r
from netsharp.frontends.torch.rules.adapters import Rule, as_tensor, broadcast_all, named
from netsharp.graph.node import require
from netsharp.graph.reductions import cell_count
from netsharp.nn import functional as F
from netsharp.nn import shapes
from netsharp.nn.tensors import Tensor, as_node

_GAMMA_STEPS = 5


def _binary(function: Rule) -> Rule:
    return lambda a, b, *args, **kwargs: function(as_tensor(a), b, *args, **kwargs)


def _on_sizes(function: Rule, on_tensors: Rule | None = None) -> Rule:
    """Python's arithmetic. What is no multiple of the batch's size, such as `batch - 1`, becomes a tensor."""

    def rule(*numbers: Any) -> Any:
        try:
            return function(*numbers)
        except (ShapeError, TypeError):
            return (on_tensors or function)(*map(as_tensor, numbers))

    return rule


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return as_tensor(a) // b
    quotient = as_tensor(a) / b
    return quotient.trunc() if rounding_mode else quotient


def _bitwise(function: Rule) -> Rule:
    def rule(a: Any, b: Any) -> Any:
        require(as_node(a).dtype == as_node(b).dtype == "bool", "it is supported for masks, not for integers")
        return function(as_tensor(a), b)

    return rule


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    return x if x.dtype != "float32" else (x * 10.0**decimals).round() / 10.0**decimals


def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    largest = float(nn.finfo("float32").max)
    x = x.masked_fill(x == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(x == -math.inf, -largest if neginf is None else neginf).masked_fill(
        x.isnan(), nan or 0
    )


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """Takes the arctangent of whichever ratio is at most 1, so that an axis divides nothing by 0."""
    is_steep = y.abs() > x.abs()
    larger, half_turn = nn.where(is_steep, y, x), nn.where(y < 0, -math.pi, math.pi)
    angle = (nn.where(is_steep, x, y) / larger.masked_fill(larger == 0, 1)).atan()
    return nn.where(is_steep, half_turn / 2 - angle, nn.where(x < 0, angle + half_turn, angle))


def _asinh(x: Tensor) -> Tensor:
    """It is odd, and the formula cancels for negative numbers."""
    sign = nn.where(x < 0, -1.0, 1.0)
    return sign * (x * sign + x * x / (1 + (1 + x * x).sqrt())).log1p()


def _log_gamma(x: Tensor) -> Tensor:
    """Stirling's series, a few steps up where it is accurate. Negative numbers are reflected."""
    y = nn.where(x < 0, 1 - x, x * 1.0)
    z = y + _GAMMA_STEPS
    series = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * z * z)) / z
    value = series - sum((y + n).log() for n in range(_GAMMA_STEPS))
    sine = (math.pi * nn.where(x < 0, x % 1, 0.5)).sin()
    return nn.where(x < 0, math.log(math.pi) - sine.log() - value, value)


def _digamma(x: Tensor) -> Tensor:
    """The derivative of `_log_gamma`."""
    y = nn.where(x < 0, 1 - x, x * 1.0)
    z = y + _GAMMA_STEPS
    series = z.log() - 0.5 / z - (1 / 12 - 1 / (120 * z * z)) / (z * z)
    value = series - sum(1 / (y + n) for n in range(_GAMMA_STEPS))
    angle = math.pi * nn.where(x < 0, x % 1, 0.5)
    return nn.where(x < 0, value - math.pi * angle.cos() / angle.sin(), value)


def _add_product(base: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product.add(base, beta) if beta else product


# Reductions


def _axes(x: Tensor, dim: Any) -> Any:
    """In ATen, no axes stands for all of them."""
    return None if dim == [] or not x.ndim else dim


def _reduction(method: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False: method(x, _axes(x, dim), keepdim)


def _variance(
    x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Tensor:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (_axes(x, dim), unbiased)
    if correction in (None, 0, 1):
        return x.var(dim, unbiased if correction is None else bool(correction), keepdim)
    count = Tensor(cell_count(x.node, dim))
    return x.var(dim, False, keepdim) * count / (count - correction)  # type: ignore[no-any-return]


def _with_mean(spread: Rule) -> Rule:
    def rule(x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **kwargs: Any) -> Any:
        axes = None if isinstance(dim, bool) else _axes(x, dim)
        return spread(x, dim, unbiased, keepdim, **kwargs), x.mean(axes, keepdim)

    return rule


def _deviation(*args: Any, **kwargs: Any) -> Tensor:
    variance = _variance(*args, **kwargs)
    return variance.masked_fill(variance == 0, 1).sqrt().masked_fill(variance == 0, 0)


def _norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    dim, p = _axes(x, dim), 2 if p is None else p
    if p == 0:
        return x.ne(0).sum(dim, keepdim)
    if math.isinf(p):
        return (Tensor.amax if p > 0 else Tensor.amin)(x.abs(), dim, keepdim)
    return x.norm(p, dim, keepdim)


def _place_of(method: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False: (
        method(x.flatten(), 0) if dim is None else method(x, dim, keepdim)
    )


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    parts = [part.narrow(dim, k - 1, 1) for part in x.topk(k, dim, False)]
    return parts if keepdim else [part.squeeze(dim) for part in parts]


def _median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of two in the middle, it is the lower."""
    if dim is None:
        return x.masked_fill(x != _median(x.flatten(), 0)[0], -math.inf).amax()  # Equals share the gradient.
    return _kth_value(x, (shapes.fixed_size(x.node, dim) + 1) // 2, dim, keepdim)


def _search_sorted(
    edges: Tensor, x: Any, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Any:
    edges, x = edges.unsqueeze(-2) if edges.ndim > 1 else edges, as_tensor(x).unsqueeze(-1)
    return (edges <= x if right or side == "right" else edges < x).sum(-1)


def _cosine_similarity(a: Tensor, b: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = broadcast_all([a, b])
    return (F.normalize(a, 2, dim, eps) * F.normalize(b, 2, dim, eps)).sum(dim)


RULES: dict[str, Rule] = {
    # Sizes, and other plain numbers
    "sym_size": Tensor.size,
    "sym_numel": Tensor.numel,
    **dict.fromkeys(("item", "_local_scalar_dense"), lambda x: x.detach().view([])),
    **{
        f"operator.{name}": _on_sizes(getattr(operator, name))
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg")
    },
    "torch.sym_float": _on_sizes(lambda x: x * 1.0),
    "torch._sym_sqrt": _on_sizes(math.sqrt, Tensor.sqrt),
    "torch.sym_max": _on_sizes(max, Tensor.maximum),
    "torch.sym_min": _on_sizes(min, Tensor.minimum),
    # Arithmetic
    **named(Tensor, "abs square exp expm1 log log1p sqrt rsqrt sin cos atan erf floor ceil trunc sign isnan"),
    **named(Tensor, "clamp clip clamp_min clamp_max maximum minimum logical_and logical_or logical_not"),
    **{name: _binary(rule) for name, rule in named(Tensor, "add sub mul pow eq ne lt le gt ge").items()},
    **dict.fromkeys(("div", "divide", "true_divide"), _divide),
    **dict.fromkeys(("__and__", "bitwise_and"), _bitwise(operator.and_)),
    **dict.fromkeys(("__or__", "bitwise_or"), _bitwise(operator.or_)),
    **dict.fromkeys(("__xor__", "bitwise_xor"), _bitwise(operator.ne)),
    "logical_xor": lambda a, b: a.bool().ne(b.bool()),
    "bitwise_not": lambda x: ~x if x.dtype == "bool" else -1 - x,
    "multiply": _binary(Tensor.mul),
    "rsub": lambda a, b, alpha=1: as_tensor(b).sub(a, alpha),
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "floor_divide": _binary(operator.floordiv),
    "remainder": _binary(operator.mod),
    "fmod": lambda a, b: a - _divide(a, b, "trunc") * b,
    "round": _round,
    "sgn": Tensor.sign,
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "exp2": lambda x: 2**x,
    "tan": lambda x: x.sin() / x.cos(),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "asin": lambda x: _atan2(x, ((1 - x) * (1 + x)).sqrt()),
    "acos": lambda x: _atan2(((1 - x) * (1 + x)).sqrt(), x),
    "atanh": lambda x: (x.log1p() - (-x).log1p()) / 2,
    "asinh": _asinh,
    "acosh": lambda x: _asinh(((x - 1) * (x + 1)).sqrt()),
    "lgamma": _log_gamma,
    "digamma": _digamma,
    "atan2": _atan2,
    "hypot": lambda a, b: r.stack(broadcast_all([a, b]), -1).norm(2, -1),
    "erfc": lambda x: 1 - x.erf(),
    "isinf": lambda x: x.abs() == math.inf,
    "isfinite": lambda x: x.abs() < math.inf,
    "nan_to_num": _nan_to_num,
    "lerp": lambda a, b, share: a + (b - a) * share,
    "addcmul": lambda x, a, b, value=1: x.add(a * b, value),
    "addcdiv": lambda x, a, b, value=1: x.add(a / b, value),
    "xlogy": lambda a, b: as_tensor(a) * nn.where(as_tensor(a).eq(0), 1, b).log(),
    # Products
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), Tensor.matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _add_product),
    "outer": nn.outer,
    "einsum": lambda equation, tensors, path=None: nn.einsum(equation, tensors),
    "bilinear": lambda a, b, weight, bias=None: (
        nn.einsum("...i,oij,...j->...o", a, weight, b) + (0 if bias is None else bias)
    ),
    # Reductions
    **{
        name: _reduction(rule) for name, rule in named(Tensor, "sum mean amax amin any all logsumexp").items()
    },
    **named(Tensor, "max min prod cumsum cumprod topk sort"),
    "argsort": lambda x, *args, **kwargs: x.sort(*args, **kwargs).indices,
    "kthvalue": _kth_value,
    "median": _median,
    "searchsorted": _search_sorted,
    "argmax": _place_of(Tensor.argmax),
    "argmin": _place_of(Tensor.argmin),
    "var": _variance,
    "std": _deviation,
    "var_mean": _with_mean(_variance),
    "std_mean": _with_mean(_deviation),
    **dict.fromkeys(("norm", "linalg_vector_norm"), _norm),
    "cosine_similarity": _cosine_similarity,
    "pairwise_distance": lambda a, b, p=2, eps=1e-6, keepdim=False: _norm(a - b + eps, p, -1, keepdim),
    "cdist": lambda a, b, p=2, mode=None: _norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1),
}
