"""The handwritten digits that come with scikit-learn, for trying things without a file."""

import numpy as np

from netsharp.data.dataset import Dataset

SIDE, BRIGHTEST = 8, 16


def demo_digits() -> Dataset:
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    return Dataset(pixels.astype(np.uint8), digits, origin="scikit-learn's digits")
