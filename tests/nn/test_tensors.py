"""The tensor's methods beside PyTorch's, traced and on stored arrays."""

import numpy as np
import pytest
import torch
from nn.twins import assert_alike, close, inputs_for, integers, reals

from netsharp import NetsharpError, nn
from netsharp import graph as g
from netsharp.nn.tracing import Tracer

X, Y, K = reals(3, 4, 6), reals(3, 6), integers(4, 3, 6)

EXPRESSIONS = """
1 - x * 2 + y[:, None] / 3 - 2 / (1 + x.abs()); -x; x**2 + x**3 + x**0; (x.abs() + 1)**-1.5
x.relu()**2.5; 2**x
x.exp().log().sin().cos().tanh().sigmoid(); x.square().add(1).sqrt() + (x * x + 1).rsqrt(); x.floor() + x
k * 2 - 1; k / 2; k * y; (k > 1) * y; (k > 1).sum(); ((k >= 1) & ~(y < 0) | (k == 0)).float(); (k != 2).long()
(y * 3).long(); k.bool().float(); k.type_as(y); y.to(y.device); x.detach() * x; x.clone().mul_(3).add_(x)
x @ y.unsqueeze(-1); x @ x.transpose(1, 2); y @ y.T; y.t() @ y; x @ y.mean(0); y.sum(0) @ x.permute(0, 2, 1)
t.bmm(x, x.transpose(-1, -2)); x.view(-1, 6) @ t.ones(6, 2); x.sum() / x.size(0); x.sum() / x.numel()
x.view(x.size(0), -1); x.view(-1, 24); x.reshape(-1, 3); x.view(-1); x.flatten(1); t.flatten(x).view_as(x)
x.view(x.shape[0] * 4, 6).view(-1, 2, 12); x.unflatten(-1, (2, 3)); x[:, :1].squeeze(); x[:, :1].squeeze(2)
x.sum(1); x.mean((0, 2), keepdim=True); x.var(-1); x.std(0, unbiased=False); x.norm(); x.norm(1, 2)
(x * 0).norm(dim=1); x.logsumexp(1); x.max(); x.max(1)[0]; x.min(dim=2, keepdim=True).values; x.max(1).indices
x.argmin(-1, keepdim=True); t.max(x, x * x); t.minimum(x, -x); x.amax((1, 2)); x.clamp(-0.5, 1)
k.clamp(max=2); (k > 0) + (k > 1); ((k > 0) + (k > 1)).sum(); ~((k > 0) * (y > 0)); (k - 2).abs()
k**2; k.square(); x.sum(axis=1, keepdims=True); t.concat([y, y], axis=1)
x.add(x, alpha=2).sub(1, alpha=3); (y > 1).any(1); (x > -1).all(2)
(x.clone().relu_() + 0).clamp_(max=1).masked_fill_(x < 0, 3); (x > 0).tril()
t.full_like(y, 2) * t.linspace(0, 1, 6) * y
t.unsqueeze(t.std(x, dim=1), 1); y.to(device=y.device, dtype=t.int64); k.type(t.float)
x.softmax(1); x.log_softmax(0); t.where(x > 0, x, 0.5); x.masked_fill(x < 0, 2); t.tril(x, 1); t.triu(x, 1)
x[:, 1]; x[..., -1]; x[:, 1:3, None, ::2]; x[:, -3:, 1::4]; x[:, [2, -1]]; x[:, :, t.tensor([[0, 5], [1, 1]])]
y.sum(0)[k]; y.gather(1, k); x.gather(1, k[:, None]); x.chunk(4, 2)[2]; x.split([1, 3], 1)[1]; x.unbind(1)[3]
t.cat([y, k, y], dim=-1); t.stack([y, -y], 1); t.stack([y, -y]); y[:, None].expand(-1, 2, 6); y.repeat(1, 2)
y.mean(0).expand(y.size(0), -1); y.mean(0).repeat(y.size(0), 2, 1); y[:, :1].expand_as(y); y + t.arange(6)
t.zeros(x.size(0), 6, device=x.device) + y; t.ones_like(k); t.full((x.size(0), 2), 3.0); y @ t.eye(6)
F.normalize(x, dim=-1); F.one_hot(k, 5); F.pad(x, (1, 2, 0, 1)); F.pad(y, (2, 0), value=3)
F.cross_entropy(x.transpose(1, 2).reshape(-1, 4), k.view(-1))
x.flip(1); t.flip(x, dims=[1, -1]); x.roll((1, -8), (1, 2)); x.cumsum(2); t.cumsum(k > 1, dim=1); x.mT
x.narrow(2, -4, 3); x.index_select(1, t.tensor([3, 0])); y.repeat_interleave(2, 0); k.repeat_interleave(3, -1)
x[t.arange(x.size(0)), k[:, 0] - 1]; x[t.arange(x.size(0))[:, None], k, 1:]; x[t.arange(x.size(0)), -1]
x.transpose(0, 1)[k[:, 0], t.arange(x.size(0))]; k.new_ones(x.size(0), 2); y.new_full((6,), 2) + y
t.logical_or(k.gt(2), y.le(0)).logical_and(k).logical_not(); (k > 0).masked_fill(y > 0, True); y.clamp_min(0)
t.pow(3, y); t.outer(y.sum(0), t.arange(2)); t.einsum("btd,bsd->bts", x, x); t.einsum("btd,cd->ctb", x, y)
(k - 2) // 2; (k * 99999989 - 5) % 7 * 1.0; y % 0.75; k.int().to(t.device("cpu")); t.Tensor(6).fill_(2) * y
t.take_along_dim(x, k[:, :2, None], 1); x.select(-1, 2); t.ones(6, 6).triu_(1) @ y.T; y + t.LongTensor([2])
t.einsum("...d,d", x, y.sum(0)); t.einsum("btd,bd,be->e", [x, y, y]); t.einsum("b...d -> ...b", x)
x.erf() + x.atan() + x.expm1() + x.abs().log1p(); (k / 2).round() + y.ceil() * y.trunc() * y.sign()
x.prod(1) + y.cumprod(1); x.topk(2, 1).values; x.flatten(1).sort().indices; y.abs()**y
"""


def function(expression, library):
    functional = nn.functional if library is nn else torch.nn.functional
    return eval(
        f"lambda x, y, k: {expression}", {"t": library, "F": functional, "np": np, "w": nn.Parameter(1.0)}
    )


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_it_computes_what_pytorch_does(expression):
    ours, theirs = function(expression, nn), function(expression, torch)
    assert_alike(ours, theirs, X, Y, K)
    close(ours(*map(nn.tensor, (X, Y, K))), theirs(*map(torch.from_numpy, (X, Y, K))))


def test_an_operation_in_place_shows_under_every_name():
    def forward(x, relu):
        alias = y = x * 2
        y -= 1
        relu(y, inplace=True)
        return alias

    assert_alike(lambda x: forward(x, nn.functional.relu), lambda x: forward(x, torch.nn.functional.relu), X)


def test_a_tensor_that_forward_makes_can_be_written_to():
    def forward(y, library):
        mask = library.zeros(6)
        before = y + mask
        mask[::2] = 1
        masked = (y + mask).square()
        mask.add_(y.sum(0))
        return before + masked + mask

    assert_alike(lambda y: forward(y, nn), lambda y: forward(y, torch), Y)


def test_forward_can_assign_to_slices_and_under_a_mask():
    def forward(x, library):
        out = library.zeros(x.size(0), 4, 6)
        for step in range(1, 4):
            out[:, step] = x[:, step] + out[:, step - 1] * 2
        out[..., 1::2] = x[:, :1, :3].exp()
        out[x[:, :, 0] > 0] = 7
        return out

    assert_alike(lambda x: forward(x, nn), lambda x: forward(x, torch), X)


def test_stored_tensors_are_written_as_in_pytorch():
    def written(library, make):
        weight = make(library.ones(3, 2))
        weight.data.uniform_(2, 2).mul_(3)
        weight.data[0] += 1
        weight.data -= library.arange(2)
        return weight

    close(written(nn, nn.Parameter), written(torch, torch.nn.Parameter))
    with pytest.raises(NetsharpError, match="would not change it"):
        nn.ones(2, 2)[0].mul_(2)
    with pytest.raises(NetsharpError, match="reals do not fit in int32"):
        nn.arange(3).div_(2)


def test_no_gradient_flows_through_a_block_without_it():
    def forward(x, library):
        with library.no_grad():
            fixed = x.exp()
        return x * fixed

    assert_alike(lambda x: forward(x, nn), lambda x: forward(x, torch), X)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x if x.sum() > 0 else y", "nn.where in place of `if`"),
        ("np.asarray(x)", "has no values"),
        ("range(x.size(0))", "the batch's size is not a Python number"),
        ("1 / x.size(0)", "the batch's size is not a Python number"),
        ("(x[:, 0].zero_(), x * 2)", "a view of this tensor was changed in place"),
        ("(x.flatten(1), x.mul_(2))[0] * 2", "a view of this tensor was changed in place"),
        ("w.item()", "has no values"),
        ("w.mul_(2)", "cannot change the parameter"),
        ("w.data.mul_(2)", "cannot change a view of a stored tensor"),
        ("x[0]", "is the batch, which cannot be cut"),
        ("x[:, 4]", r"index 4 is outside axis 1 of \[batch, 4, 6\]"),
        ("x[x > 0]", "use where"),
        ("x.view(x.size(0), 5, -1)", "cannot divide"),
        ("x.view(3, 24)", "cannot reshape"),
        ("x + y", "cannot broadcast"),
        ("x @ x", r"cannot multiply \[batch, 4, 6\] by \[batch, 4, 6\]"),
        ("x.__setitem__(x > 0, x)", "assigns only to slices"),
        ("x[:, t.arange(x.size(0)) + 1]", "can only index the batch"),
        ("t.arange(k.max())", "count to `x.size"),
        ("t.einsum('btd,bt', x, y)", "differ in the size of the axis t"),
        ("t.randn(x.size(0), x.size(0))", "pairs the rows"),
        ("x.to('cuda')", "chosen in ns.Trainer"),
        ("x.sum().backward()", "ns.Trainer"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_its_line(expression, message):
    with pytest.raises(NetsharpError, match=f"<string>:1: .*{message}"):
        Tracer().trace(function(expression, nn), *inputs_for([X, Y, K])[1])


def test_indices_that_are_computed_from_the_inputs_are_checked():
    table, tracer = nn.Embedding(4, 2), Tracer()
    tracer.trace(lambda x: table(x[:, 0].long() + nn.tensor(1)), g.batch_input("x", (2,)))
    tracer.check({"x": np.float32([[2, 9]])})
    with pytest.raises(NetsharpError, match="from 0 to 3, but was given 4"):
        tracer.check({"x": np.float32([[3, 0]])})
