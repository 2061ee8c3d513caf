"""Random forests, and the plain way through them."""

import numpy as np

from netsharp.frontends.forest import NO_SPLIT, Forest


def random_forest(rng, trees, splits, columns, groups=1, width=1):
    shape = trees * groups, splits
    leaves = rng.integers(np.arange(1, splits + 1), size=shape)
    leaves[np.arange(splits) >= rng.integers(splits + 1, size=(len(leaves), 1))] = NO_SPLIT
    thresholds = rng.integers(-3, 4, shape).astype(np.float32)  # so that rows tie with them
    values = rng.normal(size=(len(leaves), splits + 1, width)).astype(np.float32)
    return Forest(
        leaves, rng.integers(columns, size=shape), thresholds, rng.random(shape) < 0.5, values, groups
    )


def plain_sums(forest, X):
    sums = np.zeros((len(X), forest.groups, forest.values.shape[-1]))
    for tree, values in enumerate(forest.values):
        leaves = np.zeros(len(X), int)
        for split, divided in enumerate(forest.leaves[tree]):
            x = X[:, forest.columns[tree, split]]
            right = np.where(
                np.isnan(x), forest.gaps_go_right[tree, split], x > forest.thresholds[tree, split]
            )
            leaves[(leaves == divided) & right] = split + 1
        sums[:, tree % forest.groups] += values[leaves]
    return sums.reshape(len(X), -1)
