"""Uses of ATen's operations, on reals x [3, 4, 6] and y [3, 6], and integers k [3, 6]."""

import torch
from nn.twins import integers, reals

ARRAYS = reals(3, 4, 6), reals(3, 6), integers(4, 3, 6)
GROUPS = {
    "arithmetic": """
        1 - y * 2 / (1 + y.abs()); -y; y**2 + 2**y; y.abs()**y; (-y.abs())**k; k**k; k / 2; k * y
        y.add(k, alpha=2); y.exp().log().sin().cos().tan().atan(); y.square().sqrt() + y.abs().rsqrt()
        y.erf(); (y / 99).log1p(); y.expm1(); y.sinh() + y.cosh(); y.tanh().asin() - y.tanh().acos()
        (y / 9).atanh(); t.atan2(y, y.flip(1)); y.abs().log2() + y.abs().log10() + y.exp2()
        y.floor() + y.ceil() * y.trunc() + y.sign(); (k / 2).round(); y.round(decimals=1); (k - 2) // 2
        (k - 2) % 3; (k - 2).fmod(2); t.div(k - 2, 2, rounding_mode="trunc"); y.clamp(-0.5, 1)
        y.clip(max=0).clamp_min(-1); t.max(y, y * y); t.minimum(y, -y); t.lerp(y, y * y, 0.3)
        y.addcmul(y, y, value=2).addcdiv(y, k + 1.0); t.xlogy(k, y.abs())
        (y.detach() / k).nan_to_num(0, 9, -9); (k > 1) & ~(y < 0) | (k == 0) ^ (y >= 1)
        (k != 2).logical_and(y).logical_xor(k.le(1)); ~k; (y / k).isinf(); (y / k).isfinite()
        (k > 0) + (k > 1); (y * 3).long(); k.bool().float(); k.type_as(y); y.detach() * y; y / y.size(0)
        y / (y.shape[0] - 1); y * y.shape[0] ** -0.5; y.sum() / y.numel(); y * y.max().item()
        y.asinh() + (y.abs() + 2).acosh(); (y * 3).lgamma(); k.add(1).lgamma(); (y * 3).digamma()
    """,
    "reductions": """
        x.sum(1); x.mean((0, 2), keepdim=True); x.mean(); x.var(-1); x.std(0, unbiased=False)
        x.var(1, correction=2); t.var_mean(x, 1)[1] * t.std_mean(x, 1)[0]; x.std(False); x.norm()
        x.norm(1, 2); (x * 0).norm(dim=1); t.linalg.vector_norm(x, t.inf, 1); x.logsumexp(1); x.max()
        x.min(2, True)[0]; x.max(1)[1]; x.argmax(1); x.amax((1, 2)); (y > 1).any(1); (x > -1).all(2)
        (k > 1).sum(1); x.prod(2); x.cumsum(1); y.cumprod(1); x.topk(2)[0]; x.topk(2, 1, False)[1]
        x.flatten(1).sort(1)[0]; k.repeat(1, 2).argsort(dim=1, stable=True); x @ y.unsqueeze(-1); y @ y.T
        t.bmm(x, x.mT); t.addmm(y, y, y.t() @ y, beta=2, alpha=3); y @ y.mean(0); t.einsum("btd,bd->bt", x, y)
        t.outer(y.sum(0), y.mean(0)); F.cosine_similarity(x, y[:, None], 2); F.pairwise_distance(y, y * y)
        t.cdist(x, x[:, :2] + 1); F.normalize(x, dim=-1); F.bilinear(y, y, W(2, 6, 6), W(2))
        x.median(2)[0]; x.sum(0).median(); x.kthvalue(2, 1, True)[1]
        t.searchsorted(t.arange(3), k, right=True)
        x.sum(t.arange(1, 3).tolist()) * int(t.tensor(x.shape[1:]).prod())
    """,
    "rearranging": """
        x.view(x.size(0), -1); x.reshape(-1, 3); x.flatten(1).unflatten(1, (2, -1)); t.flatten(x).view_as(x)
        x[:, :1].squeeze(); x[:, :1, :1].squeeze((1, 2)); x.permute(2, 0, 1).movedim(0, 2)
        x[:, 1:3, None, ::2]; x[..., -1]; x[:, [2, -1]]; x[:, [0, 1], [5, 2]]
        x[t.arange(x.size(0)), k[:, 0] - 1]; y.sum(0)[k]; x[t.arange(x.size(0))[:, None], k, 1:]
        x.transpose(0, 1)[k[:, 0], t.arange(x.size(0))]; x[..., None][:, [0, 1], :, [0, 0]]
        x.gather(1, k[:, None, :2]); x.chunk(4, 2)[2]; x.split([1, 3], 1)[1]; x.unbind(1)[3]
        t.cat([y, y[:, :0], k], -1); t.stack([y, -y]); y[:, None].expand(-1, 2, 6); y.repeat(1, 2)
        y.mean(0).repeat(y.size(0), 2, 1); y.tile(2); y.repeat_interleave(2, 0); k.repeat_interleave(3, -1)
        x.roll((1, -8), (1, 2)); x.narrow(2, -4, 3); x.index_select(1, t.tensor([3, 0])); x.unfold(2, 3, 2)
        x.diagonal(1, 1, 2); x.tril(1) + (x > 0).triu(); t.where(x > 0, x, 0.5).masked_fill(x < -1, 2)
        t.zeros_like(y).scatter(1, k, 1.0); y.scatter_add(1, k, y * y); y.scatter(1, k[:, :1], y[:, 3:4])
        x.index_add(1, t.tensor([1, 1]), x[:, :2]); y.index_put((t.arange(y.size(0)), k[:, 0]), y[:, 0] * 2)
        y + t.arange(6) * t.linspace(0, 1, 6); y @ t.eye(6); y.new_ones(y.size(0), 2)
        t.full((y.size(0), 2), 3); x.slice_scatter(x[:, :2], 1, 1, 3).select_scatter(y, 1, -1)
        (x.transpose(0, 1).reshape(-1, 6) @ W(6, 2)).relu().view(4, -1, 2); y.repeat(2, 1).view(2, -1, 6)
        t.cat([y, y * y]).exp().chunk(2)[1]; y.flatten().view(y.shape) + t.ones(y.shape)
        y * t.Tensor(1, 6).fill_(2)
        F.cross_entropy(x.permute(2, 0, 1).reshape(-1, 4), k.t().flatten())
    """,
    "layers": """
        F.relu6(y * 4) + F.leaky_relu(y, 0.2); F.elu(y, 2) + F.selu(y) + F.celu(y, 2); F.gelu(y) * F.silu(y)
        F.gelu(y, approximate="tanh"); F.mish(y) + F.softplus(y, 2); F.hardswish(y * 3) + F.hardsigmoid(y * 3)
        F.hardtanh(y) + F.logsigmoid(y); F.glu(y); F.prelu(x, W(4)); F.threshold(y, 0.1, 2); x.softmax(1)
        x.log_softmax(-1); F.one_hot(k, 5); F.embedding(k, W(4, 2), 1)
        F.embedding_bag(k, W(4, 2), padding_idx=1); F.embedding_bag(k, W(4, 2), mode="max")
        F.pad(x, (1, 2, 0, 1), value=3); F.conv1d(x, W(2, 4, 3), W(2), 2, 1)
        F.conv2d(x[:, None], W(2, 1, 3, 3), padding="same"); F.max_pool1d(x, 2)
        F.max_pool2d(x[:, None], 3, 2, 1); F.avg_pool1d(x, 3, 2, 1); F.avg_pool2d(x[:, None], 2)
        F.adaptive_avg_pool2d(x[:, None], (3, 2)); F.adaptive_max_pool1d(x, 1)
        F.layer_norm(x, [6], W(6), W(6)); F.group_norm(x, 2, W(4)); F.rms_norm(x, [6], W(6))
        F.instance_norm(x, weight=W(4)); F.batch_norm(x, None, None, W(4), training=True)
        t._weight_norm(x.sum(0), W(4, 1)); F.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True)
        F.linear(x, W(2, 6)); F.scaled_dot_product_attention(x, x, x, x[..., :4] > 0, scale=0.3)
    """,
    "losses": """
        F.mse_loss(y, y * y); F.l1_loss(y, k * 1.0, reduction="sum"); F.huber_loss(y, y * y, delta=0.5)
        F.smooth_l1_loss(y, y * y, reduction="none", beta=0.5); F.binary_cross_entropy(y.sigmoid(), k / 3)
        F.binary_cross_entropy_with_logits(y, k / 3, pos_weight=t.arange(6.0))
        F.nll_loss(x, k, ignore_index=1); F.cross_entropy(y, k[:, 0], t.arange(1.0, 7), label_smoothing=0.1)
        F.cross_entropy(y, (k * 1.0).softmax(1)); F.gaussian_nll_loss(y, k * 1.0, y.exp())
    """,
    "fixing the batch": """
        y.view(len(y), 2, 3); y.sum() / len(y); y * (2 / len(y)) / (len(y) - 1); y[range(len(y)), k[:, 0]]
        t.take_along_dim(x, k[:, :2, None], 1); t.zeros(len(y), 37) + y[:, :1]
        t.tensor([[1, 2]] * len(y)) * y[:, :2]
    """,
    "decomposed": """
        F.kl_div(y.log_softmax(1), (k * 1.0).softmax(1), reduction="batchmean"); F.softshrink(y)
        t.logaddexp(y, y * y); F.triplet_margin_loss(y, y * y, y.sin())
        F.margin_ranking_loss(y, y * y, k - 1.5); t.hstack([y, y]).detach() * 2
    """,
}


def W(*shape):
    return torch.tensor(reals(*shape, seed=3).tolist())


def listed(group):
    return [
        expression for line in GROUPS[group].strip().splitlines() for expression in line.strip().split("; ")
    ]


def function_of(*expressions):
    return eval(f"lambda x, y, k: [{', '.join(expressions)}]", {"t": torch, "F": torch.nn.functional, "W": W})
