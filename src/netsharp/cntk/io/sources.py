"""Minibatch sources, which sweep over the data, and the minibatches that they hand out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netsharp.cntk.arguments import as_array, as_list
from netsharp.cntk.core.values import Sequences, as_sequences
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.io.deserializers import Corpus, Deserializer, Record, StreamInformation
from netsharp.errors import NetsharpError
from netsharp.graph import Array


@dataclass(frozen=True, eq=False, repr=False)
class MinibatchData(Sequences):
    """One stream's part of a minibatch."""

    stream: StreamInformation
    end_of_sweep: bool

    @property
    def title(self) -> str:
        return f"the stream {self.stream.name!r}"

    def __repr__(self) -> str:
        return f"MinibatchData({self.stream.name!r}, shape={self.shape})"


INFINITELY_REPEAT = 2**64 - 1
FULL_DATA_SWEEP = INFINITELY_REPEAT - 1
DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 128
_POSITION = "minibatchSourcePosition"


class MinibatchSource:
    """Hands out the deserializers' data in minibatches.

    All the data is in memory and each sweep is shuffled whole, so the settings for windows and threads do
    nothing.
    """

    _spans_sweeps = True
    """Whether a minibatch may run on into the next sweep."""

    def __init__(
        self,
        deserializers: Any,
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: Any = None,
        multithreaded_deserializer: bool | None = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        given = as_list(deserializers)
        if not given or not all(isinstance(x, Deserializer | Corpus) for x in given):
            raise call_error("expected a CTFDeserializer or an ImageDeserializer")
        if truncation_length:
            refuse("truncation_length", "cut the sequences yourself, and pass (data, seq_starts)")
        if INFINITELY_REPEAT not in (max_samples, max_sweeps):
            raise call_error("a source takes max_samples or max_sweeps, not both")
        corpora = [x if isinstance(x, Corpus) else x.read(max_errors) for x in given]
        self.streams = _joined(corpora)
        self._lengths = np.ones(len(corpora[0].keys), np.int64)
        counted = [x for x in self.streams.values() if x.defines_mb_size]
        if len(counted) > 1:
            names = " and ".join(repr(x.name) for x in counted)
            raise call_error(f"only one stream can define a minibatch's size, but {names} do")
        for stream in counted or self.streams.values():
            if stream.starts is not None:
                self._lengths = np.maximum(self._lengths, np.diff(stream.starts))
        self.samples_per_sweep = int(self._lengths.sum())
        if frame_mode and self.samples_per_sweep > len(self._lengths):
            if any(
                x.starts is None or (np.diff(x.starts) < self._lengths).any() for x in self.streams.values()
            ):
                raise call_error("frame_mode needs the same number of samples in each stream of a sequence")
            self.streams = Record({name: replace(x, starts=None) for name, x in self.streams.items()})
            self._lengths = np.ones(self.samples_per_sweep, np.int64)
        if FULL_DATA_SWEEP in (max_samples, max_sweeps):
            max_samples, max_sweeps = INFINITELY_REPEAT, 1
        self._end = min(max_samples, max_sweeps * self.samples_per_sweep)
        self.seed, self._shuffles = int(randomization_seed) % 2**64, randomize
        self.position = 0
        """The number of samples handed out so far."""
        self._sweep, self._order, self._ends = -1, self._lengths, self._lengths
        for corpus in corpora:
            for note in () if corpus in given else corpus.notes:  # whoever read it has those
                warnings.warn(f"{corpus.origin}: {note}", stacklevel=2)

    def stream_info(self, name: str) -> StreamInformation:
        if name not in self.streams:
            raise call_error(f"there is no stream {name!r}, only {', '.join(self.streams)}")
        stream: StreamInformation = self.streams[name]
        return stream

    __getitem__ = stream_info

    def stream_infos(self) -> list[StreamInformation]:
        return list(self.streams.values())

    def is_infinite(self) -> bool:
        return self._end >= INFINITELY_REPEAT

    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: Any = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> dict[Any, MinibatchData]:
        """The next data, under `input_map`'s keys or else by stream. It is empty after the end.

        With partitions, it is one rank's part of that minibatch, which may be empty.
        """
        parts, part = num_data_partitions or 1, partition_index or 0
        if not 0 <= part < parts:
            raise call_error(f"partition_index must be from 0 to {parts - 1}, not {part}")
        if minibatch_size_in_samples < 1:
            raise call_error("a minibatch needs at least 1 sample")
        if input_map and not all(isinstance(x, StreamInformation) for x in input_map.values()):
            raise call_error("input_map's values must be among a source's .streams")
        wanted = input_map or {x: x for x in self.streams.values()}
        # By name, since programs use their training source's map for the test source too.
        streams = {key: self.stream_info(x.name) for key, x in wanted.items()}
        start = self.position
        sequences = self.advance(int(minibatch_size_in_samples))
        if parts > 1:
            sequences = np.array_split(sequences, parts)[part]
        ends_sweep = self.position // self.samples_per_sweep > start // self.samples_per_sweep
        minibatch = {}
        for key, stream in streams.items() if len(sequences) else ():
            samples, lengths = stream.take(sequences, (self.seed, start + part))
            minibatch[key] = MinibatchData(samples, lengths, stream.sample_shape, stream, ends_sweep)
        return minibatch

    def advance(self, samples: int) -> Array:
        """Move past the sequences that fit into so many samples, at least one, and list them."""
        stop = min(self.position + samples, self._end)
        parts: list[Array] = []
        if not self._spans_sweeps:
            stop = min(stop, (self.position // self.samples_per_sweep + 1) * self.samples_per_sweep)
        while self.position < stop:
            sweep, done = divmod(self.position, self.samples_per_sweep)
            if sweep != self._sweep:
                self._start(sweep)
            reach = min(done + stop - self.position, self.samples_per_sweep)
            first, last = self._ends.searchsorted((done, reach), "right").tolist()
            if first == last and parts:
                break
            parts.append(self._order[first : max(last, first + 1)])
            self.position += int(self._ends[max(last - 1, first)]) - done
        return parts[0] if len(parts) == 1 else np.concatenate([self._order[:0], *parts])

    def _start(self, sweep: int) -> None:
        self._sweep, self._order = sweep, np.arange(len(self._lengths))
        if self._shuffles:
            np.random.default_rng((self.seed, sweep)).shuffle(self._order)
        self._ends = self._lengths[self._order].cumsum()

    def get_checkpoint_state(self) -> dict[str, int]:
        return {_POSITION: self.position}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, int]) -> None:
        if not isinstance(checkpoint, Mapping) or not isinstance(checkpoint.get(_POSITION), int):
            raise call_error("expected what get_checkpoint_state gave")
        self.position = max(0, checkpoint[_POSITION])

    current_position = property(get_checkpoint_state, restore_from_checkpoint)


def _joined(corpora: Sequence[Corpus]) -> Record:
    first, *others = corpora
    for other in others:
        if not np.array_equal(first.keys.astype(str), other.keys.astype(str)):
            raise NetsharpError(
                f"{first.origin} and {other.origin} must list the same sequences in the same order, "
                f"but their {len(first.keys):,} and {len(other.keys):,} keys differ"
            )
    streams = Record({stream.name: stream for corpus in corpora for stream in corpus.streams})
    if len(streams) < sum(len(corpus.streams) for corpus in corpora):
        raise call_error("two streams have the same name")
    return streams


def MinibatchSourceFromData(
    data_streams: Mapping[str, Any], max_samples: int = INFINITELY_REPEAT
) -> MinibatchSource:
    """A source of arrays or sparse matrices, with a row for each sample. It doesn't shuffle.

    Sequences are a list of those, which may come in a pair with their variable or type.
    """
    streams = tuple(
        _stream(name, *(data if isinstance(data, tuple) else [data])) for name, data in data_streams.items()
    )
    counts = {x.values.shape[0] if x.starts is None else len(x.starts) - 1 for x in streams}
    if len(counts) != 1 or 0 in counts:
        raise call_error("the arrays need one number of samples, and at least 1")
    source = MinibatchSource(Corpus("the arrays", streams, np.arange(*counts)), max_samples, randomize=False)
    source._spans_sweeps = False
    return source


def _stream(name: str, data: Any, kind: Any = None) -> StreamInformation:
    what = f"the stream {name!r}"
    if getattr(kind, "sequence_axis", None) or isinstance(data, Sequences):
        given = as_sequences(data, kind.shape if kind else (), what)
    elif kind is None and isinstance(data, list) and data and hasattr(data[0], "shape"):
        given = as_sequences(data, data[0].shape[1:], what)
    else:
        array = data.tocsr() if hasattr(data, "tocsr") else np.atleast_1d(as_array(data, what))
        return StreamInformation(name, array.shape[1:], array)
    starts = None if given.lengths is None else np.append(0, given.lengths.cumsum())
    return StreamInformation(name, given.sample_shape, given.samples, starts)
