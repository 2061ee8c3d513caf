"""Fit y = 2x + 1 to five points."""

import numpy as np

import netsharp.cntk as C

points = np.array([[1], [2], [3], [4], [5]], np.float32)

x, y = C.input_variable(1), C.input_variable(1)
w, b = C.parameter(1, init=0.5), C.parameter(1)
line = w * x + b
trainer = C.Trainer(line, C.squared_error(line, y), [C.sgd([w, b], 0.082)])

for _ in range(200):
    trainer.train_minibatch({x: points, y: 2 * points + 1})

print(f"w = {w.value[0]:.6f}, b = {b.value[0]:.6f}, loss = {trainer.previous_minibatch_loss_average:.1e}")
