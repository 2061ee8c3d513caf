"""How many batches to run in a call, and whether a team of threads should run them.

Threads that share their cores with other work, or whose cores are far apart, can wait for each other so
long that one thread alone is faster. The results are the same either way, so both are timed.
"""

SECONDS_PER_CALL = 0.1
SECONDS_PER_TRIAL = 0.003
WORK_BETWEEN_TRIALS = 100
"""In multiples of the last trial's time."""


class Pace:
    def __init__(self, seconds_per_batch: float, has_team: bool) -> None:
        self.together = True
        self._has_team = has_team
        self._seconds_per_batch = seconds_per_batch
        self._to_beat: float | None = None
        """During a trial, the time for a batch the other way."""
        self._until_trial = 10 * SECONDS_PER_TRIAL
        self._batches, self._seconds = 0.0, 0.0

    def batches(self) -> int:
        seconds = SECONDS_PER_CALL
        if self._has_team:
            seconds = min(seconds, max(SECONDS_PER_TRIAL, self._until_trial))
        return 1 + int(seconds / self._seconds_per_batch)

    def record(self, batches: float, seconds: float) -> None:
        self._batches, self._seconds = batches, seconds = self._batches + batches, self._seconds + seconds
        if seconds < SECONDS_PER_TRIAL / 2:
            return
        self._batches, self._seconds, self._seconds_per_batch = 0, 0.0, seconds / batches
        self._until_trial -= seconds
        if self._to_beat is not None:
            if self._to_beat < self._seconds_per_batch:
                self.together, self._seconds_per_batch = not self.together, self._to_beat
            # A team is usually right, so a thread that is alone looks again sooner.
            self._to_beat, self._until_trial = (
                None,
                seconds * WORK_BETWEEN_TRIALS / (1 if self.together else 5),
            )
        elif self._has_team and self._until_trial <= 0:
            self.together, self._to_beat = not self.together, self._seconds_per_batch
