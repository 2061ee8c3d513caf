"""netsharp beside PyTorch, JAX and scikit-learn, as Markdown tables. Run it on an idle machine.

    python -m benchmarks                                      everything, in about ten minutes
    python -m benchmarks --rows 784-100-10/32/mnist/sgd --peers       one row, netsharp alone
    python -m benchmarks --rows '*/dense' --peers jax.scan
    python -m benchmarks --parts command compile help

It needs the `benchmark` extra, a C++ compiler for torch.compile, and MNIST's four gzipped IDX files in
the folder `mnist` under NETSHARP_DATA (by default ../shared/data). The first run takes a few minutes
more, while torch.compile fills its cache.

steady: rows a second on the same net, float32 data in memory, batch size and optimiser, with shuffling.
  - netsharp is timed over a whole public `fit` with a warm compile cache, so it pays for checking and
    scaling the data, parsing the net and loading its code. The peers carry on training a net that is
    already set up and compiled.
  - The peers use their own automatic differentiation, and the leanest calls around it: no modules or
    optimiser objects, fused updates, donated buffers, and a whole step in one compiled graph.
    scikit-learn has no AdamW, so its Adam stands in.
  - Each peer is tried on one thread and on all cores, and JAX with both of its matrix libraries. Its
    best is shown. After two short trials each, the leading one or two take turns with netsharp for
    three runs of about a second, and the best run counts.
  - Each library has its own processes, and the others idle while one is timed. Each must have learned
    (accuracy or R squared of 0.7), or the benchmark stops.
  - Dense MNIST is standardised with one mean and one deviation, which leaves no zeros.
  - The share of peak counts only the multiply-adds of the matrix products, without a gradient for the
    input and without the input's zeros. The peak is that of a bare FMA loop on all cores.

command: wall time and peak memory of `netsharp train` on MNIST as CSV, from a cold compile cache.
  - Each peer's script reads the same files with Polars, told the column types, while its library is
    being imported. It trains the same 784-100-10 on a recipe tuned to reach 97.7% soonest, and neither
    validates nor saves a model.
  - netsharp and the three fastest scripts get the best of three runs. The fastest is the one to beat,
    even if its seed leaves it just short of 97.7%.

compile: making the native runner for a training step in a new process, after imports; best of three.

help: the wall time of `netsharp --help`; best of three.
"""
