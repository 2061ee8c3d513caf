"""Photos that have been found, and are decoded once the network's input is known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Any

import numpy as np

from netsharp.data.dataset import Dataset
from netsharp.data.schema import ImageFormat, Levels
from netsharp.data.spool import allocate
from netsharp.errors import NetsharpError
from netsharp.forking import cached_property
from netsharp.graph.node import Array
from netsharp.wording import counted, printable, show_some

_SAMPLED_PHOTOS = 64
_MOST_BROKEN_SHARE = 0.1
_MOST_BROKEN_NAMED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Photos:
    sources: Sequence[Any]
    """Paths, members of a zip, files' contents, Pillow images or uint8 arrays."""
    names: Sequence[str]
    labels: Array | None = None
    origin: str = "X"
    notes: tuple[str, ...] = ()
    splits: Mapping[str, "Photos"] = field(default_factory=dict)
    """The "validation" and "test" photos, which are not among `rows`."""
    from_class_folders: bool = False
    """Whether folders gave the labels. They are then classes, and broken photos may be left out."""
    table: Dataset | None = None
    """The table that lists them, which names their label and may say how to split them."""

    def __repr__(self) -> str:
        return f"<{counted(self.rows, 'photo')} of {self.origin}>"

    def __getitem__(self, rows: slice | Array) -> "Photos":
        chosen = range(self.rows)[rows] if isinstance(rows, slice) else rows
        sources, names = ([listed[row] for row in chosen] for listed in (self.sources, self.names))
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, sources=sources, names=names, labels=labels, splits={}, table=None)

    @property
    def rows(self) -> int:
        return len(self.names)

    @property
    def typical_size(self) -> tuple[int, int]:
        """The median height and width of a sample, upright."""
        heights, widths = zip(*self._sizes, strict=True)
        return median_low(heights), median_low(widths)

    @cached_property
    def is_grey(self) -> bool:
        """Whether every sound photo is stored without colour."""
        from netsharp.data.photos.pixels import has_colour

        return not any(map(has_colour, self.sources))

    def fitted(self, image: ImageFormat, threads: int | None = None) -> ImageFormat:
        """Give the format the levels that suit these photos, unless it has some."""
        return image if image.levels else replace(image, levels=self._levels(threads))

    def for_scoring(self) -> "Photos":
        """The test photos, or else the validation photos, or else these."""
        role = next((role for role in ("test", "validation") if role in self.splits), None)
        if role is None:
            return self
        split = self.splits[role]
        return replace(split, notes=(*self.notes, f"scored the {counted(split.rows, f'{role} photo')} only"))

    def decoded(
        self,
        image: ImageFormat,
        threads: int | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Dataset:
        """Decode all the photos. `progress(done, total)` is called on the caller's thread.

        A few broken photos in class folders are left out, with a note. Any other broken photo is an error.
        """
        dataset, faults = self.decoded_with_faults(image, threads, progress)
        if not faults:
            return dataset
        broken = self.describe_faults(faults)
        allowed = min(max(1, self.rows * _MOST_BROKEN_SHARE), self.rows - 1) if self.from_class_folders else 0
        if len(faults) > allowed:
            raise NetsharpError(
                f"cannot read {broken}; replace or remove {'them' if len(faults) > 1 else 'it'}"
            )
        assert self.labels is not None
        sound = np.delete(np.arange(self.rows), list(faults))
        shape = len(sound), dataset.features.shape[1]
        return replace(
            dataset,
            features=dataset.features.take(sound, 0, allocate(shape, np.uint8), "clip"),
            labels=self.labels[sound],
            notes=(*dataset.notes, f"left out {broken}"),
            kept={"file": dataset.kept["file"][sound]},
        )

    def decoded_with_faults(
        self,
        image: ImageFormat,
        threads: int | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> tuple[Dataset, dict[int, str]]:
        """Decode all the photos. A broken one's row is black, and its fault is under its number."""
        from netsharp.data.photos.pixels import decode_all

        pixels, faults = decode_all(self.sources, image, threads, progress)
        features = pixels.reshape(self.rows, image.channels * image.height * image.width)
        kept = {"file": np.array(self.names, object)}
        notes = (*self.notes, *self._notes_on_levels(features, image.levels, faults))
        dataset = Dataset(features, self.labels, origin=self.origin, notes=notes, image=image, kept=kept)
        told = ("label_name", "labels_are_classes", "split_key") if self.table else ()
        return replace(dataset, **{name: getattr(self.table, name) for name in told}), faults

    def describe_faults(self, faults: Mapping[int, str]) -> str:
        named = [
            f"{printable(self.names[row])} ({faults[row]})" for row in sorted(faults)[:_MOST_BROKEN_NAMED]
        ]
        if len(faults) == 1:
            return named[0]
        more = f" and {len(faults) - len(named):,} more" if len(faults) > len(named) else ""
        return f"{len(faults):,} of {counted(self.rows, 'photo')}: {', '.join(named)}{more}"

    def _levels(self, threads: int | None) -> Levels | None:
        from netsharp.data.photos.pixels import is_deep, levels_for, sample_deep_values

        if not any(is_deep(self.sources[row]) for row in self._sampled_rows):
            return None
        samples = sample_deep_values(self.sources, threads)
        return levels_for(samples, is_mixed=len(samples) < (1 - _MOST_BROKEN_SHARE) * self.rows)

    def _notes_on_levels(
        self, features: Array, levels: Levels | None, faults: Mapping[int, str]
    ) -> list[str]:
        if not levels:
            return []
        is_blank = (features.max(1) == 0) | (features.min(1) == 255)
        if not (blank := [self.names[row] for row in np.flatnonzero(is_blank).tolist() if row not in faults]):
            return []
        return [
            f"{counted(len(blank), 'photo')} came out blank, with no values between the training photos' "
            f"{levels[0][0]:,g} and {levels[-1][0]:,g}: {show_some(blank, 3)}"
        ]

    @property
    def _sampled_rows(self) -> list[int]:
        return list(map(int, np.linspace(0, self.rows - 1, min(self.rows, _SAMPLED_PHOTOS))))

    @cached_property
    def _sizes(self) -> list[tuple[int, int]]:
        from netsharp.data.photos.pixels import BrokenPhoto, read_size

        if not self.rows:
            raise NetsharpError(f"{self.origin} has no training photos; put them in a folder named train")
        sizes, faults = [], {}
        for row in self._sampled_rows:
            try:
                sizes.append(read_size(self.sources[row]))
            except BrokenPhoto as fault:
                faults[row] = str(fault)
        if not sizes:
            raise NetsharpError(f"cannot read {self.describe_faults(faults)}")
        return sizes
