"""Tiny files of LightGBM's and XGBoost's. `python -m trees.files SECONDS SEED` damages them at random."""

import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import netsharp as ns

LIGHTGBM = """tree
version=v4
num_class=1
num_tree_per_iteration=1
max_feature_idx=2
objective=binary sigmoid:2
feature_names=unit_price town debt
feature_infos=[0.1:5] -1:0:2:1 [-3:3]
tree_sizes=1 1 1

Tree=0
num_leaves=3
num_cat=1
split_feature=0 1
threshold=0.20000000000000004 0
decision_type=8 9
left_child=-1 -2
right_child=1 -3
leaf_value=-1 2 0.5
cat_boundaries=0 1
cat_threshold=5

Tree=1
num_leaves=2
split_feature=2
threshold=-1.5
decision_type=6
left_child=-1
right_child=-2
leaf_value=0.25 0

Tree=2
num_leaves=1
leaf_value=-0.125

end of trees

pandas_categorical:[["Bern", "Oslo", "Rome"]]
"""


def _tree(column, threshold, left, right, **more):
    return {
        "tree_param": {"size_leaf_vector": "1"},
        "left_children": [1, -1, -1],
        "right_children": [2, -1, -1],
        "split_indices": [column, 0, 0],
        "split_conditions": [threshold, left, right],
        "default_left": [1, 0, 0],
        "base_weights": [0, 0, 0],
        **more,
    }


_SET = {"categories": [1], "categories_nodes": [0], "categories_segments": [0], "categories_sizes": [1]}
_TOWNS = {"offsets": [0, 4, 8], "values": list(b"BernOslo")}
_FOREST = {
    "gbtree_model_param": {"num_trees": "3"},
    "tree_info": [0, 0, 0],
    "trees": [_tree(0, 0, 1, 2), _tree(1, 0, 10, 20, split_type=[1, 0, 0], **_SET), _tree(0, 0, 99, 99)],
    "cats": {"enc": [{"offsets": [], "values": []}, _TOWNS]},
}
_LEARNER = {
    "attributes": {"best_iteration": "1"},
    "feature_names": ["debt", "town"],
    "gradient_booster": {"name": "gbtree", "model": _FOREST},
    "learner_model_param": {"base_score": "[5E-1]", "num_class": "0", "num_feature": "2"},
    "objective": {"name": "reg:squarederror"},
}
XGBOOST = json.dumps({"learner": _LEARNER, "version": [3, 2, 0]})
_ODD = "", "0", "1", "2", "-1", "-2", "7", "0.5", "1e99", "NaN", "nan", "inf", "null", "[]", "1 1", "1,1"
_HUGE = "65536", "16777216", "4294967295", "-9223372036854775808", "9" * 30, "9" * 400


def damaged(text, rng):
    words = re.split(r"(-?[\w.]+)", text)
    numbers = [at for at, word in enumerate(words) if word[-1:].isdigit()]
    for _ in range(rng.randint(1, 3)):
        words[rng.choice(numbers if rng.random() < 0.8 else range(len(words)))] = rng.choice(_ODD + _HUGE)
    return "".join(words)[: None if rng.random() < 0.97 else rng.randrange(len(text))]


def opens(text, path):
    """False if it is refused. Any other error is a fault."""
    path.write_text(text)
    try:
        ns.load(path)
    except ns.NetsharpError:
        return False
    return True


if __name__ == "__main__":
    rng, end, opened = random.Random(sys.argv[2]), time.monotonic() + float(sys.argv[1]), []
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            opened.append(opens(damaged(rng.choice([LIGHTGBM, XGBOOST]), rng), Path(folder, "model")))
    print(f"{sum(opened):,} of {len(opened):,} damaged files opened, and the rest were refused")
