"""Prediction with imported ONNX files, beside ONNX Runtime and OpenVINO. Run it on an idle machine.

    python -m benchmarks.imported                       every network
    python -m benchmarks.imported lenet gpt --save imported.json

It needs the `benchmark` extra.

- PyTorch exports each network twice. netsharp always opens the file for one row, and the peers get the one
  whose fixed shape suits the call, which is their best case.
- Each call takes a dict of one NumPy array, and gives NumPy arrays. netsharp's also checks its input.
- Each peer gets the better of one thread and all, and works in float32. ONNX Runtime has all its graph
  optimisations, and OpenVINO its hint for latency, one request, and inputs that it need not copy.
- The contenders take turns, and each gets the best of its rounds. The answers must agree to 1e-4.
- The first answer is the time from `ns.load` to the result for one row, which includes any compiling.
"""
