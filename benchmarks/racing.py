"""Finding each library's fastest setup with few compilations, and racing the leaders against netsharp."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from benchmarks import contenders
from benchmarks.contenders import NET_SHARP, Rules, Stopwatch
from benchmarks.peers.setups import KEEP_MEMORY, PATCHES, Setup
from benchmarks.processes import CLEARLY_SLOWER, Result, Worker, repeats_within

PROBE_SECONDS = 0.08
HOPELESS = 3
"""A setup that is this many times slower than the best gets no second probe."""
EXTRA_SETUPS = 3
"""For a leading library, after it has tried each change once."""
FINALISTS = 2
THEIR_SECONDS = 0.3
OUR_SECONDS = 1.0
"""Longer than theirs, because it includes setting up."""
FINAL_SECONDS = 6


class Outcome(NamedTuple):
    ours: float
    theirs: dict[Setup, float]
    doubts: list[str]
    """Reasons not to trust the ratio."""


class Track:
    """The workers: one for each library and number of threads. While one is timed, the others are idle."""

    def __init__(self, rules: Rules = NET_SHARP) -> None:
        self._rules = rules
        self._workers: dict[tuple[object, ...], Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.stop()

    def race(self, task: Hashable, peers: Sequence[str], must_learn: bool = True) -> Outcome:
        self._worker(None).finish(self._worker(None).start(contenders.prepare, self._rules, task, None))
        theirs = self.search(task, peers)
        doubts = [f"{setup} ran out of time" for setup, speed in theirs.items() if not speed]
        finalists = leaders(theirs)[:FINALISTS]
        # Taking turns spreads a noisy minute over both sides.
        for _ in repeats_within(FINAL_SECONDS):
            ours = self.call(task, None, Stopwatch.run, OUR_SECONDS)
            for setup in finalists:
                theirs[setup] = self.call(task, setup, Stopwatch.run, THEIR_SECONDS)
        for entrant in [None, *leaders(theirs)[:1]] if must_learn else []:
            if not self.call(task, entrant, Stopwatch.learned):
                doubts.append(f"{entrant or 'netsharp'} did not learn")
        return Outcome(ours, theirs, doubts)

    def search(self, task: Hashable, peers: Sequence[str]) -> dict[Setup, float]:
        """The speed of each setup that was probed; 0 if it overran."""
        # A scan has only one way to convolve, so it is a bad place to start from.
        switches = partial(self._rules.switches, task)
        order = sorted(peers, key=lambda peer: peer == "jax.scan" and PATCHES in switches("jax.jit"))
        libraries: dict[str, list[str]] = {}
        for peer in order:
            libraries.setdefault(Setup(peer).library, []).append(peer)

        speeds: dict[Setup, float] = {}
        while True:
            wanted = [_next_setup(switches, siblings, speeds) for siblings in libraries.values()]
            if not any(wanted):
                return speeds
            speeds |= self._probe(task, [setup for setup in wanted if setup], max(speeds.values(), default=0))

    def _probe(self, task: Hashable, setups: Sequence[Setup], best: float) -> dict[Setup, float]:
        """They compile side by side, and are then timed one by one."""
        jobs = {
            setup: self._worker(setup).start(contenders.prepare, self._rules, task, setup) for setup in setups
        }
        ready = []
        for setup, job in jobs.items():
            with suppress(TimeoutError):
                self._worker(setup).finish(job)
                ready.append(setup)
        speeds = dict.fromkeys(setups, 0.0)
        for _ in range(2):  # or one hiccup could lose a library its best setup
            for setup in ready:
                speeds[setup] = self.call(task, setup, Stopwatch.run, PROBE_SECONDS)
            ready = [setup for setup in ready if speeds[setup] * HOPELESS > best]
        return speeds

    def call(
        self, task: Hashable, setup: Setup | None, method: Callable[..., Result], *more: object
    ) -> Result:
        """A method of a contender's stopwatch, in its worker."""
        worker = self._worker(setup)
        return worker.finish(worker.start(contenders.call, self._rules, task, setup, method, *more))

    def _worker(self, setup: Setup | None) -> Worker:
        environment = setup.environment | KEEP_MEMORY if setup else {}
        key = (setup and setup.library, *environment.values())
        if key not in self._workers or not self._workers[key].alive:
            self._workers[key] = Worker(environment)
        return self._workers[key]


def leaders(speeds: dict[Setup, float]) -> list[Setup]:
    """The fastest first, without those that are clearly slower."""
    ranked = sorted(speeds, key=speeds.__getitem__, reverse=True)
    return [setup for setup in ranked if speeds[setup] * CLEARLY_SLOWER > speeds[ranked[0]]]


def _next_setup(
    switches: Callable[[str], list[str]], siblings: list[str], speeds: dict[Setup, float]
) -> Setup | None:
    """One change to a library's best setup. Only a library among the leaders tries a change twice."""
    tried = [setup for setup in speeds if setup.peer in siblings]
    if not tried:
        return Setup(siblings[0])
    best = max(tried, key=speeds.__getitem__)
    changes = {switch: Setup(best.peer, best.switches ^ {switch}) for switch in switches(best.peer)}
    changes |= {peer: Setup(peer, best.switches) for peer in siblings}
    seen = {choice for setup in tried for choice in (setup.peer, *setup.switches)}
    candidates = [setup for choice, setup in changes.items() if choice not in seen]
    if best in leaders(speeds) and len(tried) < len(changes) + EXTRA_SETUPS:
        candidates += [setup for setup in changes.values() if setup not in speeds]
    return candidates[0] if candidates else None
