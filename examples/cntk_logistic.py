"""Logistic regression: tell two clouds of points apart."""

import numpy as np

import netsharp.cntk as C

rng = np.random.RandomState(0)


def clouds(count):
    classes = rng.randint(2, size=(count, 1))
    return rng.randn(count, 2) + classes * [3, 2], classes


x, y = C.input_variable(2), C.input_variable(1)
w, b = C.parameter((2, 1)), C.parameter(1)
probability = C.sigmoid(C.times(x, w) + b)
criteria = C.binary_cross_entropy(probability, y), C.not_equal(C.round(probability), y)
trainer = C.Trainer(probability, criteria, [C.sgd([w, b], 0.5)], [C.logging.ProgressPrinter(100)])

for _ in range(400):
    points, classes = clouds(25)
    trainer.train_minibatch({x: points, y: classes})

points, classes = clouds(2000)
print(f"accuracy on new points: {1 - trainer.test_minibatch({x: points, y: classes}):.1%}")
