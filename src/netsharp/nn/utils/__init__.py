"""What PyTorch keeps in `torch.nn.utils`."""

from netsharp.nn.utils import rnn as rnn
