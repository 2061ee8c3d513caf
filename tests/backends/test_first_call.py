import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netsharp import graph as g
from netsharp.backends.native.runtime import cache
from netsharp.backends.native.runtime.runner import NativeRunner


def test_threads_that_start_together_compile_once(monkeypatch):
    compiled, keys, together = cache.compiled, [], threading.Barrier(8)
    monkeypatch.setattr(cache, "compiled", lambda request, key: keys.append(key) or compiled(request, key))
    runner = NativeRunner(g.Program({"y": g.batch_input("x", (3,)) * 8.125}), {}, 4)

    def predict(_):
        together.wait()
        return runner.run({"x": np.ones((2, 3), np.float32)})["y"]

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(predict, range(8))), 8.125)
    assert len(keys) == 1
