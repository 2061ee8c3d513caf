"""Many fits of different shapes in one process."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import gc, json, sys
import numpy as np, psutil
import netsharp as ns
from netsharp.backends.native.runtime import cache

cache._loaded = cache.lru_cache(4)(cache._loaded.__wrapped__)  # so that it is full early
rng, process, facts, count = np.random.default_rng(0), psutil.Process(), [], int(sys.argv[1])
for number in range(count):
    X = rng.normal(size=(300, 2 + number % 97)).astype(np.float32)
    net = f"input X auto; hidden H [{3 + number}] from X all; output Y auto from H all;"
    others = ns.KNeighborsClassifier(), ns.SVC(), ns.LogisticRegression()
    for learner in (ns.NeuralNetClassifier(net, epochs=1), others[number % 3]):
        learner.fit(X, X[:, 0] * X[:, 1] > 0).predict(X)
    if number + 1 in (count // 2, count):
        gc.collect()
        handles = process.num_handles() if sys.platform == "win32" else process.num_fds()
        facts.append([process.memory_info().rss, process.num_threads(), handles, len(gc.get_objects())])
print(json.dumps(facts))
"""


@pytest.mark.slow
def test_they_leak_no_memory_threads_or_files(times):
    fits = times(30, 1000)
    halfway, end = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, str(fits)]))
    print(halfway, end)
    assert end[1:3] == halfway[1:3]
    assert end[0] - halfway[0] < 8e6 + 20e3 * fits / 2
    assert end[3] - halfway[3] < 3000 + 10 * fits / 2
