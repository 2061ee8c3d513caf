"""One row through an exported function, called from C, beside ONNX Runtime's C API on the same model.

    python -m benchmarks.exported

It needs Linux, a C compiler named cc, and the `onnx` extra, whose wheel has ONNX Runtime's shared library.
Both run on one thread, in one program, taking turns; the best of several rounds counts. Each call has
another row. ONNX Runtime has all its graph optimisations, and its tensors, outputs too, are made beforehand.
The rows are dense, and the program fails if the two disagree.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

import netsharp as ns
from benchmarks import machine
from benchmarks.onnx_files import write_unchecked

NETWORKS = ((784, 100, 10), (20, 64, 64, 1), (300, 256, 128, 5))
ROWS = 64

# The wheel has no header. Its table of functions only ever grows, so these positions hold in every release.
PROGRAM = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "baseline.h"
#include "host.h"

enum { ERROR_MESSAGE = 2, CREATE_ENV = 3, CREATE_SESSION = 7, RUN = 9, CREATE_OPTIONS = 10,
       SET_THREADS = 24, TENSOR_WITH_DATA = 49, CPU_MEMORY_INFO = 69 };
struct base { void **(*api)(uint32_t); } *OrtGetApiBase(void);
static void **api;
static void check(void *status) {
    if (status) { fprintf(stderr, "%s\n", ((const char *(*)(void *))api[ERROR_MESSAGE])(status)); exit(1); }
}
#define ORT(slot, types, ...) check(((void *(*) types)api[slot])(__VA_ARGS__))

static float rows[ROWS][HOST_FEATURES], theirs[OUTPUTS], ours[OUTPUTS];
static char scratch[BASELINE_SCRATCH_BYTES + HOST_SCRATCH_BYTES];
static void *session, *memory, *inputs[ROWS], *output;

static void *tensor(float *data, int64_t width) {
    void *made;
    int64_t shape[] = {1, width};
    ORT(TENSOR_WITH_DATA, (void *, void *, size_t, int64_t *, size_t, int, void **),
        memory, data, 4 * width, shape, width > 1 ? 2 : OUTPUT_RANK, 1, &made);
    return made;
}
static void onnx(int row) {
    const char *input = "input", *wanted = OUTPUT_NAME;
    ORT(RUN, (void *, void *, const char **, void **, size_t, const char **, size_t, void **),
        session, NULL, &input, &inputs[row], 1, &wanted, 1, &output);
}
static void baseline(int row) { baseline_predict(rows[row], ours, scratch, sizeof scratch); }
static void host(int row) { host_predict(rows[row], ours, scratch, sizeof scratch); }
static void oldest(int row) { (baseline_predict)(rows[row], ours, scratch, sizeof scratch); }

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

int main(void) {
    void *env, *options, (*contenders[])(int) = {onnx, baseline, host, oldest};
    double best[] = {INFINITY, INFINITY, INFINITY, INFINITY};
    if (fread(rows, sizeof rows, 1, stdin) != 1) return 1;
    api = OrtGetApiBase()->api(11);
    ORT(CREATE_ENV, (int, const char *, void **), 3, "benchmark", &env);
    ORT(CREATE_OPTIONS, (void **), &options);
    ORT(SET_THREADS, (void *, int), options, 1);
    ORT(CREATE_SESSION, (void *, const char *, void *, void **), env, "model.onnx", options, &session);
    ORT(CPU_MEMORY_INFO, (int, int, void **), 1, 0, &memory);
    for (int row = 0; row < ROWS; row++) inputs[row] = tensor(rows[row], HOST_FEATURES);
    output = tensor(theirs, OUTPUTS);
    for (int round = 0; round < 30; round++)
        for (int who = 0; who < 4; who++) {
            double start = now();
            for (int call = 0; call < 16 * ROWS; call++) contenders[who](call % ROWS);
            best[who] = fmin(best[who], (now() - start) / (16 * ROWS));
            for (int n = 0; who && n < OUTPUTS; n++) if (!(fabs(ours[n] - theirs[n]) < 1e-4)) return 2;
        }
    for (int who = 0; who < 4; who++) printf("%f\n", best[who]);
}
"""


def trained(widths, rng):
    features, *hidden, outputs = widths
    sources = ["X", *(f"H{n}" for n in range(len(hidden)))]
    layers = [f"hidden H{n} [{width}] rlinear from {sources[n]} all;" for n, width in enumerate(hidden)]
    last = f"output Y [{outputs}] {'softmax' if outputs > 1 else 'linear'} from {sources[-1]} all;"
    script = "\n".join([f"input X [{features}];", *layers, last])
    X = rng.normal(size=(1000, features)).astype(np.float32)
    kind, y = (
        (ns.NeuralNetClassifier, X[:, :outputs].argmax(1))
        if outputs > 1
        else (ns.NeuralNetRegressor, X[:, 0])
    )
    return kind(net=script, epochs=2, random_state=0).fit(X, y).model_, X[:ROWS]


def microseconds(widths, folder):
    """Of ONNX Runtime, the default export, the one for `host`, and the default's code for old processors."""
    model, rows = trained(widths, np.random.default_rng(0))
    write_unchecked(model, folder / "model.onnx")
    model.export(folder / "baseline.o")
    model.export(folder / "host.o", "host")
    (folder / "main.c").write_text(PROGRAM)
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (folder / "libonnxruntime.so.1").symlink_to(library)  # the name that it gives itself
    name = "probabilities" if widths[-1] > 1 else "prediction"
    (output,) = (
        y for y in onnxruntime.InferenceSession(folder / "model.onnx").get_outputs() if y.name == name
    )
    macros = {
        "ROWS": ROWS,
        "OUTPUTS": widths[-1],
        "OUTPUT_NAME": f'"{name}"',
        "OUTPUT_RANK": len(output.shape),
    }
    files = ["main.c", "baseline.o", "host.o", library, "-lm", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", "-O2", *(f"-D{k}={v}" for k, v in macros.items()), *files], cwd=folder, check=True)
    done = subprocess.run(["./a.out"], input=rows.tobytes(), stdout=subprocess.PIPE, cwd=folder, check=True)
    return list(map(float, done.stdout.split()))


def main():
    print(f"{machine.description()} ONNX Runtime {onnxruntime.__version__}.\n")
    print("| One row from C | ONNX Runtime | Default target | `--target host` | Default, without AVX2 |")
    print("|---|---|---|---|---|")
    for widths in NETWORKS:
        with TemporaryDirectory() as folder:
            theirs, *ours = microseconds(widths, Path(folder))
        cells = [f"{theirs:.2f} µs", *(f"{time:.2f} µs ({theirs / time:.1f}x)" for time in ours)]
        print(f"| {'-'.join(map(str, widths))} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
