"""Pacing: how many batches to run in a call, and whether a team of threads should run them.

Threads that share their cores with other work, or whose cores are far apart, can wait for each other so
long that one thread alone is faster. The results are the same either way, so both are timed.
"""

SECONDS_PER_CALL = 0.1
SECONDS_PER_TRIAL = 0.003
WORK_BETWEEN_TRIALS = 100
"""The work between two trials, in multiples of the last trial's time."""
LONGEST_TRIAL = 1.0
"""A trial that took more seconds than this, and more than a batch, was paused, as by Ctrl-Z."""
SUSPICIOUS_SLOWDOWN = 2
BATCHES_TO_WARM_UP = 4


class Pace:
    """Times one program's calls. Now and then a short *trial* runs the other way, and the faster stays."""

    def __init__(self, seconds_per_batch: float, has_team: bool) -> None:
        self.together = True
        self._has_team, self._is_timed = has_team, False
        self._seconds_per_batch = seconds_per_batch
        self._to_beat: float | None = None
        """During a trial, this is the time that a batch took the other way."""
        self._until_trial = 10 * max(SECONDS_PER_TRIAL, seconds_per_batch)
        self._batches, self._seconds = 0.0, 0.0

    def batches(self) -> int:
        seconds = SECONDS_PER_CALL
        if self._has_team:
            seconds = min(seconds, max(SECONDS_PER_TRIAL, self._until_trial if self._is_timed else 0))
        return 1 + int(seconds / self._seconds_per_batch)

    def record(self, batches: float, seconds: float) -> None:
        self._batches, self._seconds = batches, seconds = self._batches + batches, self._seconds + seconds
        if seconds < SECONDS_PER_TRIAL / 2 or batches < 1:  # a short batch says little about a full one
            return
        expected, is_cold = self._seconds_per_batch, not self._is_timed and batches < BATCHES_TO_WARM_UP
        self._batches, self._seconds, self._is_timed = 0, 0.0, True
        if is_cold:  # the memory was touched for the first time
            return
        self._seconds_per_batch = seconds / batches
        # Threads that have lost a core wait for each other at every step, so that is looked into at once.
        is_suspicious = self.together and self._seconds_per_batch > SUSPICIOUS_SLOWDOWN * expected
        self._until_trial = 0 if is_suspicious else self._until_trial - seconds
        if self._to_beat is not None:
            self._end_trial(self._to_beat, seconds)
        elif self._has_team and self._until_trial <= 0:
            self.together, self._to_beat = not self.together, self._seconds_per_batch

    def _end_trial(self, to_beat: float, seconds: float) -> None:
        if to_beat < self._seconds_per_batch:
            self.together, self._seconds_per_batch = not self.together, to_beat
        seconds = min(seconds, max(LONGEST_TRIAL, self._seconds_per_batch))
        # A team is usually right, so a thread that is alone looks again sooner.
        self._to_beat, self._until_trial = None, seconds * WORK_BETWEEN_TRIALS / (1 if self.together else 5)
