"""The mean and the covariance of some points, by matrix products alone."""

import numpy as np

import netsharp.cntk as C

points = np.array([[1, 2], [2, 1], [3, 5], [4, 4], [5, 8]], np.float32)
count = len(points)

table = C.input_variable(points.shape)  # the whole table is one sample
mean = C.times(C.constant(1 / count, (1, count)), table)
centred = table - mean
covariance = C.times(C.swapaxes(centred), centred) / (count - 1)

print("mean:", mean.eval({table: [points]})[0, 0])
print("covariance:", *covariance.eval({table: [points]})[0])
