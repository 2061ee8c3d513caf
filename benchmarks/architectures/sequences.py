"""Networks for tokens and for series."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pack_padded_sequence

from benchmarks.architectures.parts import Architecture, Residual, drawing, integers, perceptron, reals


def loss_of_each_token(scores, target):
    return F.cross_entropy(scores.flatten(0, 1), target.flatten())


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.tags = nn.Embedding(2000, 32, padding_idx=0), nn.Linear(128, 17)
        self.lstm = nn.LSTM(32, 64, batch_first=True, bidirectional=True)

    def forward(self, words):
        return self.tags(self.lstm(self.words(words))[0])


class PackedClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm, self.head = nn.Embedding(2000, 32), nn.LSTM(32, 64, 2), nn.Linear(64, 2)

    def forward(self, words, last):
        packed = pack_padded_sequence(self.words(words), last + 1, batch_first=True, enforce_sorted=False)
        _, (hidden, _) = self.lstm(packed)
        return self.head(hidden[-1])


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(6, 48, batch_first=True), nn.Linear(48, 1)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


class Translator(nn.Module):
    """An encoder and a decoder with Luong's attention."""

    def __init__(self, width=64):
        super().__init__()
        self.source, self.target = nn.Embedding(300, width), nn.Embedding(300, width)
        self.encoder, self.decoder = (nn.GRU(width, width, batch_first=True) for _ in range(2))
        self.head = perceptron(2 * width, width, 300, activation=nn.Tanh)

    def forward(self, source, earlier):
        memory, state = self.encoder(self.source(source))
        queries, _ = self.decoder(self.target(earlier), state)
        context = torch.bmm(torch.bmm(queries, memory.transpose(1, 2)).softmax(2), memory)
        return self.head(torch.cat([queries, context], 2))


class CausalAttention(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads, self.projection, self.output = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        rows, steps, width = x.shape
        parts = (
            part.view(rows, steps, self.heads, -1).transpose(1, 2)
            for part in self.projection(x).split(width, 2)
        )
        mixed = F.scaled_dot_product_attention(*parts, is_causal=True)
        return self.output(mixed.transpose(1, 2).contiguous().view(rows, steps, width))


class CharacterGPT(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.letters, self.places = nn.Embedding(65, width), nn.Embedding(32, width)
        self.blocks = nn.Sequential()
        for _ in range(3):
            self.blocks.append(Residual(nn.LayerNorm(width), CausalAttention(width)))
            self.blocks.append(
                Residual(nn.LayerNorm(width), perceptron(width, 4 * width, width, activation=nn.GELU))
            )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 65, bias=False)
        self.letters.weight = self.head.weight

    def forward(self, letters):
        return self.head(
            self.norm(self.blocks(self.letters(letters) + self.places(torch.arange(letters.size(1)))))
        )


class TemporalConvolutions(nn.Module):
    def __init__(self, width=32):
        super().__init__()

        def causal(dilation):
            layer = weight_norm(nn.Conv1d(width, width, 3, dilation=dilation))
            return nn.ConstantPad1d((2 * dilation, 0), 0), layer, nn.ReLU(), nn.Dropout(0.1)

        blocks = [Residual(*causal(dilation), *causal(dilation)) for dilation in (1, 2, 4)]
        self.layers, self.head = nn.Sequential(nn.Conv1d(4, width, 1), *blocks), nn.Linear(width, 1)

    def forward(self, x):
        return self.head(self.layers(x)[:, :, -1])


class TextConvolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(2000, 48), nn.Sequential(nn.Dropout(0.5), nn.Linear(3 * 32, 4))
        self.filters = nn.ModuleList(nn.Conv1d(48, 32, size) for size in (3, 4, 5))

    def forward(self, words):
        x = self.words(words).permute(0, 2, 1)
        return self.head(torch.cat([F.relu(layer(x)).amax(2) for layer in self.filters], 1))


class SkipGram(nn.Module):
    """word2vec. The first of each row's other words is its neighbour, and the rest are drawn at random."""

    def __init__(self):
        super().__init__()
        self.centres, self.contexts = nn.Embedding(2000, 50), nn.Embedding(2000, 50)

    def forward(self, word, others):
        scores = torch.einsum("bd,bkd->bk", self.centres(word), self.contexts(others))
        return -F.logsigmoid(scores[:, 0]) - F.logsigmoid(-scores[:, 1:]).sum(1)


class BasisExpansion(nn.Module):
    """N-BEATS: each block forecasts, and takes what it explains out of the past."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(perceptron(48, 128, 128, 48 + 12) for _ in range(3))

    def forward(self, past):
        future = past.new_zeros(past.size(0), 12)
        for block in self.blocks:
            explained, forecast = block(past).split([48, 12], 1)
            past = past - explained
            future += forecast
        return future


ARCHITECTURES = {
    "lstm-tagger": Architecture(
        Tagger, drawing(integers(2000, 24), target=integers(17, 24)), loss_of_each_token, 32
    ),
    "packed-lstm": Architecture(
        PackedClassifier, drawing(integers(2000, 32), integers(32), target=integers(2)), F.cross_entropy, 32
    ),
    "gru-forecaster": Architecture(Forecaster, drawing(reals(36, 6), target=reals(1)), F.mse_loss, 32),
    "translator": Architecture(
        Translator, drawing(*[integers(300, 12)] * 2, target=integers(300, 12)), loss_of_each_token, 32
    ),
    "character-gpt": Architecture(
        CharacterGPT, drawing(integers(65, 32), target=integers(65, 32)), loss_of_each_token, 16
    ),
    "tcn": Architecture(TemporalConvolutions, drawing(reals(4, 64), target=reals(1)), F.mse_loss, 32),
    "text-cnn": Architecture(
        TextConvolutions, drawing(integers(2000, 40), target=integers(4)), F.cross_entropy, 32
    ),
    "skip-gram": Architecture(SkipGram, drawing(integers(2000), integers(2000, 6)), torch.mean, 256),
    "n-beats": Architecture(BasisExpansion, drawing(reals(48), target=reals(12)), F.huber_loss, 64),
}
