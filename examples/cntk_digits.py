"""Three networks for handwritten digits: linear, with one hidden layer, and convolutional.

python cntk_digits.py FOLDER, where the folder has MNIST's train-images-idx3-ubyte.gz and its labels.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np

import netsharp.cntk as C
from netsharp.cntk.layers import Convolution2D, Dense, MaxPooling, Sequential

TRAINING_ROWS, TEST_ROWS, MINIBATCH = 40_000, 1_000, 64


def read(name, header_bytes):
    return np.frombuffer(gzip.decompress((Path(sys.argv[1]) / name).read_bytes()), np.uint8)[header_bytes:]


images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28).astype(np.float32)
labels = np.eye(10, dtype=np.float32)[read("train-labels-idx1-ubyte.gz", 8)]


def convolutional():
    with C.layers.default_options(activation=C.relu, init=C.glorot_uniform(0.26), pad=True):
        stages = [Convolution2D(3, filters) >> MaxPooling((3, 3), strides=2) for filters in (4, 8)]
    return Sequential([*stages, Dense(10)])


def train(title, network, minibatches, rate):
    x, y = C.input_variable((1, 28, 28)), C.input_variable(10)
    z = network(x / 256)
    criteria = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    quarter = minibatches * MINIBATCH // 4
    rates = C.learning_parameter_schedule_per_sample([rate, rate, rate / 2, rate / 10], epoch_size=quarter)
    trainer = C.Trainer(z, criteria, [C.sgd(z.parameters, rates)])

    started = time.perf_counter()
    for step in range(minibatches):
        first = step * MINIBATCH % TRAINING_ROWS
        trainer.train_minibatch({x: images[first : first + MINIBATCH], y: labels[first : first + MINIBATCH]})
    seconds = time.perf_counter() - started

    held_out = slice(TRAINING_ROWS, TRAINING_ROWS + TEST_ROWS)
    error = trainer.test_minibatch({x: images[held_out], y: labels[held_out]})
    print(f"{title}: {1 - error:.1%} after {minibatches:,} minibatches, in {seconds:.1f} s")


train("linear", Dense(10), 500, rate=0.02)
train("hidden layer", Dense(1500, C.relu) >> Dense(10), 2_000, rate=0.02)
train("convolutional", convolutional(), 10_000, rate=0.002)
