"""`ns.Trainer` on thirty PyTorch modules of the usual kinds, beside PyTorch itself. It needs an idle machine.

    python -m benchmarks.architectures                           all of them
    python -m benchmarks.architectures vae tcn --peers torch     two, beside eager PyTorch alone
    python -m benchmarks.architectures --avx2 --peers            netsharp alone, with narrower vectors

- Both sides train the same module on the same loss with AdamW, on shuffled batches of tensors in memory.
- netsharp is timed over a whole `fit` of about a second, once it has compiled, and over a loop of `step`.
- PyTorch is already compiled. Its setups are searched as in `python -m benchmarks`: eager or `torch.compile`,
  one thread or all, and channels first or last. Its optimiser is fused.
- Where a module draws no random numbers, the losses of the first three steps must agree.
- The first step is timed with an empty compile cache, less the time that `torch.export` takes.
- The targets are geometric means of 4x over eager PyTorch and 2.5x over the best setup, none slower, `step`
  within 20 µs of a step of `fit`, and a first step within 2 s.
"""
