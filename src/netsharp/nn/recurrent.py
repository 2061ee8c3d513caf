"""Recurrent networks: each cell's formula, the loop over layers and time, and the modules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from netsharp.graph.node import require
from netsharp.nn import init
from netsharp.nn.functions import cat, stack, zeros
from netsharp.nn.layers import dropout, linear, pad
from netsharp.nn.loops import scan
from netsharp.nn.modules import Module
from netsharp.nn.tensors import Parameter, Tensor, shaped
from netsharp.nn.utils.rnn import PackedSequence, batch_major

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]

State: TypeAlias = tuple[Tensor, ...]
"""The hidden values, which are also the output, and for an LSTM its cells'."""
Activation: TypeAlias = Callable[[Tensor], Tensor]


class Weights(NamedTuple):
    """Those of one layer in one direction. The gates lie one after another along the first axis."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None
    """An LSTM's projection."""
    weight_ch: Tensor | None = None
    """An LSTM's peepholes, by which the input, forget and output gates see its cells."""


class Cell(NamedTuple):
    """A recurrence in two parts, so that the input's share of the gates is one product for all the steps."""

    gates: int
    from_input: Callable[[Weights, Tensor], Tensor]
    step: Callable[[Weights, Tensor, State], State]


def _with_both_biases(w: Weights, x: Tensor) -> Tensor:
    return linear(x, w.weight_ih, None if w.bias_ih is None else w.bias_ih + w.bias_hh)


def elman_cell(activation: Activation) -> Cell:
    return Cell(1, _with_both_biases, lambda w, x, state: (activation(x + linear(state[0], w.weight_hh)),))


def lstm_cell(
    gate: Activation = Tensor.sigmoid, inwards: Activation = Tensor.tanh, outwards: Activation = Tensor.tanh
) -> Cell:
    def step(w: Weights, x: Tensor, state: State) -> State:
        def peeping(total: Tensor, number: int) -> Tensor:
            return gate(total if w.weight_ch is None else total + w.weight_ch.chunk(3)[number] * c)

        h, c = state
        enter, keep, new, show = (x + linear(h, w.weight_hh)).chunk(4, -1)
        c = peeping(keep, 1) * c + peeping(enter, 0) * inwards(new)
        h = peeping(show, 2) * outwards(c)
        return h if w.weight_hr is None else linear(h, w.weight_hr), c

    return Cell(4, _with_both_biases, step)


def _gru_from_input(w: Weights, x: Tensor) -> Tensor:
    """The last third of `bias_hh` is behind the reset gate, so it must wait for the step."""
    size = w.weight_hh.shape[1]
    return _with_both_biases(
        w if w.bias_hh is None else w._replace(bias_hh=pad(w.bias_hh[:-size], (0, size))), x
    )


def gru_cell(
    gate: Activation = Tensor.sigmoid, inwards: Activation = Tensor.tanh, resets_first: bool = False
) -> Cell:
    """With `resets_first`, the reset gate comes before the product, as in the first paper on the GRU."""

    def step(w: Weights, x: Tensor, state: State) -> State:
        (h,) = state
        x_reset, x_keep, x_new = x.chunk(3, -1)
        if resets_first:
            of_gates, of_new = w.weight_hh.split(2 * h.shape[-1])
            h_reset, h_keep = linear(h, of_gates).chunk(2, -1)
            new = inwards(x_new + linear(gate(x_reset + h_reset) * h, of_new))
        else:
            h_reset, h_keep, h_new = linear(h, w.weight_hh).chunk(3, -1)
            h_new = h_new if w.bias_hh is None else h_new + w.bias_hh.chunk(3)[2]
            new = inwards(x_new + gate(x_reset + h_reset) * h_new)
        return (new + gate(x_keep + h_keep) * (h - new),)

    return Cell(3, _with_both_biases if resets_first else _gru_from_input, step)


CELLS = {
    "RNN_TANH": elman_cell(Tensor.tanh),
    "RNN_RELU": elman_cell(Tensor.relu),
    "LSTM": lstm_cell(),
    "GRU": gru_cell(),
}
"""By PyTorch's names for them."""


def recur(
    cell: Cell, x: Tensor, state: State, weights: Weights, reverse: bool = False, mask: Tensor | None = None
) -> tuple[State, Tensor]:
    """Runs one cell along [batch, time, features], and gives its last state and all its outputs."""
    require(
        not isinstance(x.shape[0], int), f"the sequences must come from the batch, but are {list(x.shape)}"
    )

    def step(state: State, gates: Tensor) -> tuple[State, Tensor]:
        state = cell.step(weights, gates, state)
        return state, state[0]

    return scan(step, state, cell.from_input(weights, x), reverse=reverse, mask=mask)


def recur_layers(
    cell: Cell,
    x: Tensor,
    initial: State,
    layers: Sequence[Sequence[Weights]],
    dropout_p: float = 0.0,
    mask: Tensor | None = None,
) -> tuple[State, Tensor]:
    """Runs layers of one direction or two. Each part of the state is [layers * directions, batch, size]."""
    finals: list[State] = []
    for depth, directions in enumerate(layers):
        x, outputs = dropout(x, dropout_p) if depth else x, []
        for direction, weights in enumerate(directions):
            start = tuple(part[len(finals)] for part in initial)
            final, output = recur(cell, x, start, weights, direction == 1, mask)
            finals.append(final)
            outputs.append(output)
        x = cat(outputs, -1)
    return tuple(map(stack, zip(*finals, strict=True))), x


class _Recurrent(Module):
    """What the layers and the single cells share: their weights, and the form of their state."""

    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        require(
            0 <= proj_size < hidden_size, f"hidden_size={hidden_size} must be above proj_size={proj_size}"
        )
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        self.bias = bias

    def _add_weights(self, suffix: str, inputs: int) -> None:
        gates = CELLS[self.mode].gates * self.hidden_size
        shapes: dict[str, Any] = {"weight_ih": (gates, inputs), "weight_hh": (gates, self._state_sizes[0])}
        shapes |= {"bias_ih": gates, "bias_hh": gates} if self.bias else {}
        shapes |= {"weight_hr": (self.proj_size, self.hidden_size)} if self.proj_size else {}
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, Parameter(zeros(shape)))

    def _weights(self, suffix: str) -> Weights:
        return Weights._make(getattr(self, name + suffix, None) for name in Weights._fields)

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    @property
    def _state_sizes(self) -> tuple[int, ...]:
        return (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + (self.mode == "LSTM")]

    def _initial(self, hx: Any, *leading: Any) -> State:
        """The state as the caller gave it, or zeros. `leading` has the sizes of all its axes but the last."""
        shapes = [[*leading, size] for size in self._state_sizes]
        if hx is None:
            return tuple(map(zeros, shapes))
        parts = tuple(shaped(x, *shapes) for x in (hx if isinstance(hx, tuple | list) else [hx]))
        given = [list(part.shape) for part in parts]
        wanted, found = (" and ".join(map(str, x)) for x in (shapes, given))
        pair = "a pair (h, c) of " * (len(shapes) == 2)
        require(given == shapes, f"the initial state must be {pair}{wanted}, not {found}")
        return parts


class _Layers(_Recurrent):
    _shown = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, proj_size)
        require(num_layers > 0, f"num_layers must be at least 1, not {num_layers}")
        require(0 <= dropout <= 1, f"dropout must be from 0 to 1, not {dropout}")
        require(self.mode == "LSTM" or not proj_size, "only an LSTM takes proj_size")
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        for depth, suffixes in enumerate(self._suffixes()):
            for suffix in suffixes:
                self._add_weights(suffix, len(suffixes) * self._state_sizes[0] if depth else input_size)
        self.reset_parameters()

    def _suffixes(self) -> list[list[str]]:
        """The ends of the weights' names, by layer and direction."""
        directions = ("", "_reverse") if self.bidirectional else ("",)
        return [[f"_l{depth}{direction}" for direction in directions] for depth in range(self.num_layers)]

    def flatten_parameters(self) -> None:
        """This only serves PyTorch's kernels for a GPU."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Gives the last layer's output at each step, and every layer's last state."""
        if isinstance(input, PackedSequence):
            x, mask = batch_major(input.padded, True, self.input_size), input.mask
        else:
            x, mask = batch_major(input, self.batch_first, self.input_size), None
        layers = [list(map(self._weights, suffixes)) for suffixes in self._suffixes()]
        initial = self._initial(hx, sum(map(len, layers)), x.shape[0])
        state, y = recur_layers(CELLS[self.mode], x, initial, layers, self.dropout * self.training, mask)
        if isinstance(input, PackedSequence):
            return input._replace(padded=y), _unpacked(state)
        return y if self.batch_first else y.transpose(0, 1), _unpacked(state)


def _unpacked(state: State) -> Any:
    return state if len(state) > 1 else state[0]


def _elman_mode(nonlinearity: str) -> str:
    require(nonlinearity in ("tanh", "relu"), f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
    return f"RNN_{nonlinearity.upper()}"


class RNN(_Layers):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.nonlinearity, self.mode = nonlinearity, _elman_mode(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)


class LSTM(_Layers):
    mode = "LSTM"


class GRU(_Layers):
    mode = "GRU"


class _OneStep(_Recurrent):
    _shown = ("input_size", "hidden_size", "bias")

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        fits = input.shape[1:] == (self.input_size,)
        require(fits, f"a cell takes one step, as [batch, {self.input_size}], not {list(input.shape)}")
        cell, weights = CELLS[self.mode], self._weights("")
        return _unpacked(
            cell.step(weights, cell.from_input(weights, input), self._initial(hx, input.shape[0]))
        )


class RNNCell(_OneStep):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        self.nonlinearity, self.mode = nonlinearity, _elman_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias)


class LSTMCell(_OneStep):
    mode = "LSTM"


class GRUCell(_OneStep):
    mode = "GRU"
