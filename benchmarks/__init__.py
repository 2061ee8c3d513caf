"""netsharp beside PyTorch, JAX and scikit-learn, as Markdown tables. Run it on an idle machine.

    python -m benchmarks dense --save dense.json              dense nets, in about six minutes
    python -m benchmarks bundles --save bundles.json          convolutions and filters, in about as long
    python -m benchmarks --show dense.json bundles.json       the same tables again
    python -m benchmarks --rows lenet guide/32 --peers        two rows, netsharp alone
    python -m benchmarks --rows '*/dense' --peers jax.scan
    python -m benchmarks bundles --parts accuracy compile parse

The other features have modules of their own, each run as `python -m benchmarks.NAME`: tables, reading,
photos, minibatch, learners, inference, exported, serving, studio, brainscript, ranks, gpu, strain, drawn,
drawn_learners, series and sequences.

It needs the `benchmark` extra, a C++ compiler for torch.compile, and a folder named by NETSHARP_DATA
with MNIST's four gzipped IDX files in mnist/, and cats-dogs.zip, which has JPEG files in
train/cat and train/dog. The first run takes a few minutes more, while torch.compile fills its cache.
A measurement that fails is noted under its table, and makes the exit status 1.

steady: rows a second on the same net, float32 data in memory, batch size and optimiser, with shuffling.
  - netsharp is timed over a whole public `fit` with a warm compile cache, so it pays for checking and
    scaling the data, parsing the net and loading its code. Where an epoch would take over a second, it
    fits part of the rows. The peers carry on training a net that is already set up and compiled.
  - The peers use their own automatic differentiation, and the leanest calls around it: no modules or
    optimiser objects, fused updates, donated buffers, and a whole step in one compiled graph. Their images
    are channels-last already, they pool before the activation, they mask only the gradient of a filtered
    layer, and response norm is a product with a banded matrix. scikit-learn has no AdamW, so its Adam
    stands in. Every peer must have as many parameters as netsharp.
  - Each library's setup is searched for, one change at a time, with one or two short probes: eager
    or compiled, `scan` or `jit`, one thread or all, and the other switches of peers/setups.py. Every
    change is tried once, and up to three more setups unless the library is 1.5 times slower than the
    leader. So only the leaders' figures are tuned fully.
  - The best one or two setups then take turns with netsharp for up to three runs, and the best run counts.
  - Each library has its own processes, and the others idle while one is timed. A row is marked as in
    doubt if a setup overran 90 seconds, or if netsharp or the fastest peer did not learn (accuracy or
    R squared of 0.7; accuracy of 0.56 on the photos).
  - Dense MNIST is standardised with one mean and one deviation, which leaves no zeros.
  - The share of peak counts only the multiply-adds of the matrix products, without a gradient for the
    input and without the input's zeros. The peak is that of a bare FMA loop on all cores.

command (dense): wall time and peak memory of `netsharp train` on MNIST as CSV, from a cold compile cache.
  - Each peer's script reads the same files with Polars, told the column types, while its library is
    being imported. It trains the same 784-100-10 on a recipe tuned to reach 97.7% soonest, and neither
    validates nor saves a model. It is stopped at 1.5 times the best script's time.
  - netsharp and the three fastest scripts get the best of three runs. The fastest is the one to beat,
    even if its seed leaves it just short of 97.7%.

accuracy (bundles): the time to train the script and settings of recipe.py on MNIST, in a new process.
  - The clock runs from imported libraries and uint8 pixels in memory to trained weights, so it includes
    all compiling. That rules out torch.compile.
  - netsharp gets the mean of five seeds. The peers' leading setups get their best run.

compile: making the native runner for an AdamW step in a new process, after imports; best of up to three.

parse (bundles): `netsharp.parse` and a summary of a script with ten million weights; best of up to three.

help (dense): the wall time of `netsharp --help`; best of three.
"""
