import numpy as np
import pytest
from scipy import sparse

import netsharp as ns


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("indices", "starts"), [([0, 2], [0, 1, 2]), ([0, -1], [0, 1, 2]), ([0, 1], [0, 10**8, 2])]
)
def test_indices_outside_the_matrix_are_refused(indices, starts, kind):
    broken, model = kind(([1.0, 2.0], indices, starts), (2, 2)), ns.LogisticRegression()
    for use in (model.fit(np.eye(2), [0, 1]).score, model.fit):
        with pytest.raises(ns.NetsharpError, match="broken sparse matrix"):
            use(broken, [0, 1])
