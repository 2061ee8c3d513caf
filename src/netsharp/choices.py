"""The words that an option may be, for the command line, the studio and the checks of settings alike.

It imports nothing, so that --help stays quick.
"""

from typing import Literal, TypeAlias

Task: TypeAlias = Literal["classify", "regress"]
OptimizerName: TypeAlias = Literal["adamw", "sgd", "adadelta"]
Preset: TypeAlias = Literal["azureml", "microsoftml"]
Normalizer: TypeAlias = Literal["auto", "min-max", "max-min", "gaussian", "binning", "none"]
Balanced: TypeAlias = Literal["balanced"]
ClassicLearnerName: TypeAlias = Literal["knn", "rbf-svm", "linear-svm", "linear"]
LearnerName: TypeAlias = Literal["neural", ClassicLearnerName]

Channels: TypeAlias = Literal["rgb", "bgr", "grey"]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
DecimalName: TypeAlias = Literal["point", "comma"]
SeparatorName: TypeAlias = Literal["comma", "semicolon", "tab", "pipe", "space"]
