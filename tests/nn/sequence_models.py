"""Sequence models as people write them for PyTorch. The tests also run this text with its imports changed.

Each model takes `tokens` of [batch, 7] below 11, padded with 0; `x` of [batch, 7, 4]; and `lengths`.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, 2, batch_first=True)
        self.fc = nn.Linear(5, 3)

    def forward(self, tokens, x, lengths):
        h0 = torch.zeros(2, x.size(0), 5).to(x.device).requires_grad_()
        c0 = x.new_zeros(2, x.size(0), 5)
        self.lstm.flatten_parameters()
        out, _ = self.lstm(x, (h0.detach(), c0))
        return self.fc(out[:, -1, :])


class Sentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 4, padding_idx=0)
        self.rnn = nn.LSTM(4, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.fc = nn.Linear(10, 3)

    def forward(self, tokens, x, lengths):
        packed = pack_padded_sequence(self.embedding(tokens), lengths.cpu(), True, enforce_sorted=False)
        _, (h, _) = self.rnn(packed)
        return self.fc(torch.cat((h[-2, :, :], h[-1, :, :]), dim=1))


class LastRealStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 3, batch_first=True)
        self.h0 = nn.Parameter(torch.zeros(1, 1, 3))

    def forward(self, tokens, x, lengths):
        out, _ = self.gru(x, self.h0.expand(-1, x.size(0), -1).contiguous())
        last = (lengths - 1).view(-1, 1, 1).expand(-1, 1, out.size(2))
        return out.gather(1, last).squeeze(1) + out[torch.arange(out.size(0)), lengths - 1]


class AttentionPooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 3, bidirectional=True)
        self.score = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 1, bias=False))

    def forward(self, tokens, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x.permute(1, 0, 2), lengths, enforce_sorted=False)
        out, _ = pad_packed_sequence(self.gru(packed)[0], batch_first=True, total_length=x.size(1))
        mask = torch.arange(x.size(1), device=x.device)[None, :] < lengths[:, None]
        weights = F.softmax(self.score(out).squeeze(-1).masked_fill(~mask, float("-inf")), dim=1)
        return torch.bmm(weights.unsqueeze(1), out).squeeze(1)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Embedding(11, 4)
        self.rnn = nn.RNN(4, 4, 2, nonlinearity="relu")
        self.decoder = nn.Linear(4, 11)
        self.decoder.weight = self.encoder.weight

    def init_hidden(self, batch_size):
        return next(self.parameters()).new_zeros(2, batch_size, 4)

    def forward(self, tokens, x, lengths):
        out, _ = self.rnn(self.encoder(tokens[:, :-1].t()), self.init_hidden(tokens.size(0)))
        logits = self.decoder(out.transpose(0, 1))
        return F.cross_entropy(logits.reshape(-1, 11), tokens[:, 1:].reshape(-1), ignore_index=0)


class ConvLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(4, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU())
        self.forwards = nn.LSTM(6, 3, batch_first=True)
        self.backwards = nn.GRU(6, 3, batch_first=True)

    def forward(self, tokens, x, lengths):
        x = self.features(x.transpose(1, 2)).transpose(1, 2)
        out = self.forwards(x)[0] + self.backwards(torch.flip(x, [1]))[0].flip(1)
        return torch.cat([out.mean(dim=1), out.max(dim=1)[0]], 1)


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(4, 5, batch_first=True)
        self.decoder = nn.LSTMCell(9, 5)
        self.out = nn.Linear(5, 4)

    def forward(self, tokens, x, lengths):
        memory, (h, c) = self.encoder(x)
        h, c, y = h.squeeze(0), c.squeeze(0), x[:, -1]
        outputs = torch.zeros(x.size(0), 3, 4, device=x.device)
        for t in range(3):
            weights = torch.einsum("btd,bd->bt", memory, h).softmax(-1)
            h, c = self.decoder(torch.cat([y, torch.einsum("bt,btd->bd", weights, memory)], -1), (h, c))
            outputs[:, t] = y = self.out(h)
        return outputs


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.GRU(4, 3, 2, batch_first=True, bidirectional=True)
        self.decoder = nn.LSTM(3, 6, batch_first=True, proj_size=4)

    def forward(self, tokens, x, lengths):
        code = self.encoder(x)[1].view(2, 2, x.size(0), 3)[-1].sum(0)
        return self.decoder(code.unsqueeze(1).repeat(1, x.size(1), 1))[0]


class Hierarchical(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.GRU(1, 3, batch_first=True)
        self.outer = nn.GRU(3, 3, batch_first=True)

    def forward(self, tokens, x, lengths):
        batch, steps, width = x.shape
        _, h = self.inner(x.reshape(batch * steps, width, 1))
        return self.outer(h[-1].view(batch, steps, -1))[1][0]


class PositionalEncoding(nn.Module):
    def __init__(self, d_model, max_len=20):
        super().__init__()
        position = torch.arange(0, max_len, dtype=torch.float).unsqueeze(1)
        div_term = torch.exp(torch.arange(0, d_model, 2).float() * (-math.log(10000.0) / d_model))
        pe = torch.zeros(max_len, d_model)
        pe[:, 0::2] = torch.sin(position * div_term)
        pe[:, 1::2] = torch.cos(position * div_term)
        self.register_buffer("pe", pe.unsqueeze(0))

    def forward(self, x):
        return x + self.pe[:, : x.size(1)]


class TextEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 4)
        self.position = PositionalEncoding(4)
        layer = nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)

    def forward(self, tokens, x, lengths):
        padding = tokens.eq(0)
        out = self.encoder(self.position(self.embedding(tokens) * math.sqrt(4)), src_key_padding_mask=padding)
        real = (~padding).unsqueeze(-1).float()
        return (out * real).sum(1) / real.sum(1).clamp(min=1e-9)


class ClassToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.cls = nn.Parameter(torch.randn(1, 1, 4))
        self.position = nn.Embedding(9, 4)
        self.layer = nn.TransformerEncoderLayer(4, 1, 6, 0.0, "gelu", norm_first=True)

    def forward(self, tokens, x, lengths):
        real = F.pad(tokens, (1, 0), value=1).ne(0)
        x = torch.cat([self.cls.expand(x.shape[0], -1, -1), x], dim=1)
        x = x + self.position(torch.cumsum(real.long(), dim=1) * real)
        return self.layer(x.transpose(0, 1), src_key_padding_mask=~real)[0]


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(11, 4), nn.Embedding(9, 4)
        self.c_attn = nn.Linear(4, 12, bias=False)
        self.register_buffer("bias", torch.tril(torch.ones(9, 9)).view(1, 1, 9, 9))

    def forward(self, tokens, x, lengths):
        B, T = tokens.size()
        x = self.wte(tokens) + self.wpe(torch.arange(0, T, dtype=torch.long, device=tokens.device))
        q, k, v = (part.view(B, T, 2, 2).transpose(1, 2) for part in self.c_attn(x).split(4, dim=2))
        att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        att = att.masked_fill(self.bias[:, :, :T, :T] == 0, torch.finfo(att.dtype).min)
        y = F.softmax(att, dim=-1) @ v + F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.transpose(1, 2).contiguous().view(B, T, 4)[:, [-1], :]


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 4)
        self.transformer = nn.Transformer(4, 2, 1, 2, 6, dropout=0.0, batch_first=True)

    def forward(self, tokens, x, lengths):
        target = self.embedding(tokens[:, :5])
        angles = torch.arange(5).unsqueeze(1) / torch.pow(10000, torch.arange(0, 4, 2) / 4)
        pe = torch.zeros(5, 4, device=x.device)
        pe[:, 0::2], pe[:, 1::2] = torch.sin(angles), torch.cos(angles)
        mask = nn.Transformer.generate_square_subsequent_mask(target.size(1)).to(x.device)
        padding = torch.arange(x.size(1)).expand(x.size(0), -1) >= lengths.unsqueeze(1)
        return self.transformer(
            x, target + pe, tgt_mask=mask, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )
