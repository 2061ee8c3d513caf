"""Recurrent networks and transformers drawn at random, beside the fastest peer. It needs an idle machine.

    python -m benchmarks.sequences --seed 1                  train 40 networks
    python -m benchmarks.sequences --seed 1 --list           only name them
    python -m benchmarks.sequences --only 7 12 --peers       two of them, netsharp alone, a second each
    python -m benchmarks.sequences --kinds LSTM GRU --peers jax.scan torch --avx2
    python -m benchmarks.sequences predict                   their prediction, beside PyTorch and ONNX Runtime
    python -m benchmarks.sequences lengths                   compile time and memory at up to 10,000 steps
    python -m benchmarks.sequences ragged                    rows of different lengths, beside PyTorch

The draw (cases.py) has RNNs, LSTMs, GRUs and transformer encoders of 1 to 3 layers and odd widths, on 5 to
300 steps of numbers or tokens, in batches of 1 to 256. The loss is the cross-entropy of the last step, of the
mean over the steps, or of each step. The optimiser is SGD or AdamW. There is no dropout.

train: netsharp is timed over a whole `Trainer.fit` with a warm compile cache, so it pays for tracing.
  - The peers are already compiled, and their setups are searched as in `python -m benchmarks`.
  - PyTorch has its own LSTM, GRU, RNN and TransformerEncoderLayer, eager or compiled, on one thread or all,
    with or without oneDNN, a fused optimiser and sparse gradients.
  - JAX scans over time with the input's product hoisted, unrolled or not, and may scan over batches too. With
    SGD it changes only the rows of an embedding that the batch uses.
  - All start from the same weights, and must have the same losses for three steps on the first batch.
  - Compile time is that of the first `fit`, with an empty cache, less the one step that it takes.
  - The share of peak counts the multiply-adds of the products, with only the needed half of causal attention.
  - The target is a geometric mean of 3x, no ratio under 1.5x unless at 78% of the peak, and compiling in 2 s.

predict: `Model.run` on one row and on a batch, timed as in `benchmarks.inference`. PyTorch is eager, in
inference mode. ONNX Runtime runs PyTorch's export, with its fused recurrent operators, and netsharp's.

lengths: a step of AdamW in a new process. Memory is the rise of that process's peak, compiler included.

ragged: netsharp is timed over a whole `Trainer.fit` of 10 epochs on a list of 4,096 rows, with a warm cache.
PyTorch is eager, on one thread or all, with the rows sorted by length, so that its batches have next to no
padding. It packs them, or where that gives the same loss, only pads them. The first losses must agree.
"""
