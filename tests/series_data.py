"""Made-up series. The tests keep to few shapes, since each is compiled."""

import numpy as np

STEPS, CHANNELS = 24, 2


def waves(count, seed=0, noise=0.5):
    """Three classes, which differ in the frequency of a wave of any phase in the first channel."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    X = rng.normal(0, noise, (count, STEPS, CHANNELS))
    X[..., 0] += np.sin(np.arange(STEPS) * (y[:, None] + 1) * 0.5 + rng.uniform(0, 7, (count, 1)))
    return X.astype(np.float32), y


def with_gaps(X, share=0.1):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.float32("nan"), X)


def cut(X):
    """Rows of 17 to 24 steps."""
    return [row[: STEPS - at % 8] for at, row in enumerate(X)]


def as_ts(X, y):
    rows = (
        ":".join([*(",".join(map(str, x)) for x in row.T), str(label)])
        for row, label in zip(X, y, strict=True)
    )
    return "@problemName Waves\n@classLabel true 0 1 2\n@data\n" + "\n".join(rows).replace("nan", "?")
