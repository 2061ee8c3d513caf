"""Networks for rows of numbers and categories."""

import torch
from torch import nn
from torch.distributions import Categorical, Normal
from torch.nn import functional as F

from benchmarks.architectures.parts import (
    Architecture,
    Residual,
    drawing,
    integers,
    perceptron,
    reals,
    shares,
)


def tabular_resnet(width=128):
    def block():
        return Residual(
            nn.BatchNorm1d(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            nn.Dropout(0.15),
            nn.Linear(2 * width, width),
        )

    return nn.Sequential(
        nn.Linear(40, width), block(), block(), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 7)
    )


class FeatureTransformer(nn.Module):
    """FT-Transformer: a token for each column, and one more that is read out."""

    def __init__(self, width=32):
        super().__init__()
        self.slopes, self.offsets = (nn.Parameter(torch.randn(8, width) / 6) for _ in range(2))
        self.categories, self.summary = nn.Embedding(4 * 20, width), nn.Parameter(torch.zeros(1, 1, width))
        self.register_buffer("starts", torch.arange(4) * 20)
        layer = nn.TransformerEncoderLayer(
            width, 4, 2 * width, 0.1, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 2))

    def forward(self, numbers, codes):
        columns = numbers[..., None] * self.slopes + self.offsets, self.categories(codes + self.starts)
        tokens = torch.cat([self.summary.expand(numbers.size(0), -1, -1), *columns], 1)
        return self.head(self.encoder(tokens)[:, 0])


class EntityEmbeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables, self.norm = nn.ModuleList(nn.Embedding(50, 8) for _ in range(6)), nn.BatchNorm1d(10)
        self.layers = perceptron(58, 200, 100, 1)

    def forward(self, numbers, codes):
        embedded = [table(codes[:, column]) for column, table in enumerate(self.tables)]
        return self.layers(torch.cat([*embedded, self.norm(numbers)], 1)).squeeze(1)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = perceptron(120, 64, 32, 8), perceptron(8, 32, 64, 120)

    def forward(self, x):
        return F.mse_loss(self.decoder(self.encoder(x + 0.1 * torch.randn_like(x))), x)


class VariationalAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = perceptron(784, 256, 2 * 16), perceptron(16, 256, 784)

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        logits = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return (F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / x.size(0)


class MatrixFactorisation(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(943, 32), nn.Embedding(1682, 32)
        self.user_bias, self.item_bias = nn.Embedding(943, 1), nn.Embedding(1682, 1)

    def forward(self, user, item):
        biases = self.user_bias(user) + self.item_bias(item)
        return (self.users(user) * self.items(item)).sum(1) + biases.squeeze(1)


class DeepFactorisationMachine(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.factors = nn.Embedding(2000, 1), nn.Embedding(2000, 16)
        self.deep = perceptron(12 * 16, 64, 32, 1)
        nn.init.xavier_uniform_(self.factors.weight)

    def forward(self, codes):
        factors = self.factors(codes)
        pairs = (factors.sum(1) ** 2 - (factors**2).sum(1)).sum(1, keepdim=True) / 2
        return (self.linear(codes).sum(1) + pairs + self.deep(factors.flatten(1))).squeeze(1)


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = (perceptron(8, 64, 64, size, activation=nn.Tanh) for size in (4, 1))

    def forward(self, state, action):
        policy = Categorical(logits=self.actor(state), validate_args=False)
        return policy.log_prob(action), policy.entropy(), self.critic(state).squeeze(1)


def clipped_policy_loss(outputs, target):
    """PPO's. The target has each action's earlier chance, its advantage and its return."""
    (log_chance, entropy, value), (chance, advantage, reward) = outputs, target.unbind(1)
    ratio, advantage = (
        log_chance.exp() / (chance + 0.1),
        (advantage - advantage.mean()) / (advantage.std() + 1e-8),
    )
    gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return F.mse_loss(value, reward) / 2 - gain.mean() - 0.01 * entropy.mean()


class DuellingQNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.value, self.advantage = (
            nn.Linear(8, 128),
            perceptron(128, 128, 1),
            perceptron(128, 128, 4),
        )

    def forward(self, state, action):
        hidden = F.relu(self.body(state))
        advantage = self.advantage(hidden)
        return (self.value(hidden) + advantage - advantage.mean(1, keepdim=True)).gather(1, action)


def mixture_loss(output, target):
    weights, means, log_scales = output.chunk(3, 1)
    log_densities = Normal(means, log_scales.exp(), validate_args=False).log_prob(target)
    return -torch.logsumexp(weights.log_softmax(1) + log_densities, 1).mean()


class Triplets(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = perceptron(64, 128, 32, activation=nn.PReLU)

    def forward(self, *three):
        return [F.normalize(self.tower(x), dim=1) for x in three]


class CouplingFlow(nn.Module):
    """RealNVP. It gives each row's negative log-likelihood."""

    def __init__(self):
        super().__init__()
        self.couplings = nn.ModuleList(perceptron(3, 64, 64, 6, activation=nn.LeakyReLU) for _ in range(4))

    def forward(self, x):
        (kept, changed), log_determinant = x.chunk(2, 1), 0
        for coupling in self.couplings:
            scale, shift = coupling(kept).chunk(2, 1)
            kept, changed = changed * scale.tanh().exp() + shift, kept
            log_determinant = log_determinant + scale.tanh().sum(1)
        return torch.cat([kept, changed], 1).square().sum(1) / 2 - log_determinant


ARCHITECTURES = {
    "mlp": Architecture(
        lambda: perceptron(784, 128, 64, 10),
        drawing(reals(784), target=integers(10)),
        nn.CrossEntropyLoss(),
        64,
    ),
    "tabular-resnet": Architecture(
        tabular_resnet, drawing(reals(40), target=integers(7)), F.cross_entropy, 128
    ),
    "ft-transformer": Architecture(
        FeatureTransformer, drawing(reals(8), integers(20, 4), target=integers(2)), F.cross_entropy, 128
    ),
    "entity-embeddings": Architecture(
        EntityEmbeddings, drawing(reals(10), integers(50, 6), target=reals()), F.l1_loss, 64
    ),
    "autoencoder": Architecture(Autoencoder, drawing(reals(120)), torch.mean, 64),
    "vae": Architecture(VariationalAutoencoder, drawing(shares(784)), torch.mean, 128),
    "matrix-factorisation": Architecture(
        MatrixFactorisation, drawing(integers(943), integers(1682), target=reals()), F.mse_loss, 256
    ),
    "deep-fm": Architecture(
        DeepFactorisationMachine, drawing(integers(2000, 12), target=shares()), nn.BCEWithLogitsLoss(), 256
    ),
    "ppo": Architecture(
        ActorCritic, drawing(reals(8), integers(4), target=shares(3)), clipped_policy_loss, 64
    ),
    "duelling-dqn": Architecture(
        DuellingQNetwork, drawing(reals(8), integers(4, 1), target=reals(1)), F.smooth_l1_loss, 32
    ),
    "mixture-density": Architecture(
        lambda: perceptron(4, 64, 64, 15, activation=nn.SiLU),
        drawing(reals(4), target=reals(1)),
        mixture_loss,
        128,
    ),
    "triplets": Architecture(
        Triplets, drawing(*[reals(64)] * 3), lambda three: F.triplet_margin_loss(*three), 64
    ),
    "coupling-flow": Architecture(CouplingFlow, drawing(reals(6)), torch.mean, 128),
}
