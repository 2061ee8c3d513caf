"""`ns.from_torch` and .pt2 files, as models."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from nn.twins import close, integers, reals
from torch import nn
from torch_modules.fuzzing import damaged, rewritten

import netsharp as ns
from netsharp.backends.reference import evaluate

TOKENS, PICTURES = integers(9, 5, 4), reals(5, 2, 6, 6)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.start = nn.Embedding(9, 6), nn.Parameter(torch.randn(1, 1, 6))
        self.encoder = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)
        self.lstm, self.head = nn.LSTM(6, 6), nn.Linear(6, 9)
        self.head.weight = self.embedding.weight
        self.eyes = nn.Sequential(nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.ReLU(True), nn.MaxPool2d(2))
        self.eyes[1].running_var.uniform_(1, 2)
        self.mask = nn.Buffer(
            nn.Transformer.generate_square_subsequent_mask(5).T.contiguous().T, persistent=False
        )

    def forward(self, tokens, pictures):
        x = torch.cat([self.start.expand(tokens.size(0), -1, -1), self.embedding(tokens)], 1)
        _, (h, _) = self.lstm(self.encoder(x, self.mask, is_causal=False).transpose(0, 1))
        with torch.no_grad():
            pooled = self.eyes(pictures).view(pictures.size(0), 6, -1).mean(2).clamp(max=torch.inf)
        return {"scores": self.head(h[-1] + pooled), "pooled": pooled}


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return Mixed().eval()


def saved(path, module, *arrays, is_dynamic=True, change=lambda program: program):
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(arrays) if is_dynamic else None
    torch.export.save(
        change(torch.export.export(module, tuple(map(torch.tensor, arrays)), dynamic_shapes=shapes)), path
    )
    return path


@pytest.fixture(scope="module")
def archive(module, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("torch") / "mixed.pt2", module, TOKENS[:2], PICTURES[:2])


def assert_answers(model, module):
    inputs = dict(
        zip([x.name for x in model.schema.inputs], [TOKENS.astype(np.int32), PICTURES], strict=True)
    )
    roots, expected = model.predictor.roots, module(torch.tensor(TOKENS), torch.tensor(PICTURES))
    assert list(roots) == ["scores", "pooled"]
    for ours, theirs in zip(
        evaluate(list(roots.values()), inputs | dict(model.predictor.arrays)), expected.values(), strict=True
    ):
        close(ours, theirs)


def test_a_module_becomes_a_model_in_evaluation_mode(module, tmp_path):
    ns.from_torch(module.train(), {"tokens": TOKENS[:1], "pictures": torch.tensor(PICTURES[:1])}).save(
        tmp_path / "m.nsm"
    )
    assert module.encoder.training
    module.eval()
    model = ns.load(tmp_path / "m.nsm")
    assert [(x.name, x.shape) for x in model.schema.inputs] == [("tokens", (4,)), ("pictures", (2, 6, 6))]
    assert_answers(model, module)


def test_an_export_opens_under_any_name(module, archive, tmp_path):
    (tmp_path / "model.bin").write_bytes(archive.read_bytes())
    model = ns.load(tmp_path / "model.bin")
    assert_answers(model, module)
    assert sum(x.shape == (9, 6) for x in model.predictor.arrays.values()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 3])
def test_an_export_for_one_size_of_batch_takes_any(module, rows, tmp_path):
    assert_answers(
        ns.load(saved(tmp_path / "m.pt2", module, TOKENS[:rows], PICTURES[:rows], is_dynamic=False)), module
    )


@pytest.mark.slow
def test_a_decomposed_export_opens(module, tmp_path):
    path = saved(
        tmp_path / "m.pt2", module, TOKENS[:2], PICTURES[:2], change=lambda x: x.run_decompositions()
    )
    assert_answers(ns.load(path), module)


@pytest.mark.slow
def test_the_commands_need_no_pytorch(module, archive, tmp_path):
    np.savez(tmp_path / "rows.npz", tokens=TOKENS, pictures=PICTURES)
    for words in (["import", archive, "-o", "m.nsm"], ["predict", "m.nsm", "rows.npz", "-o", "out.csv"]):
        program = "import sys; sys.modules['torch'] = None; from netsharp.cli import main; main()"
        subprocess.run([sys.executable, "-c", program, *words], cwd=tmp_path, check=True, capture_output=True)
    expected = module(torch.tensor(TOKENS), torch.tensor(PICTURES))
    close(np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1), torch.cat([*expected.values()], 1))


def test_weights_of_other_types_become_float32(tmp_path):
    layer = nn.Linear(6, 2).bfloat16()
    torch.export.save(torch.export.export(layer, (torch.zeros(2, 6).bfloat16(),)), tmp_path / "m.pt2")
    close(ns.load(tmp_path / "m.pt2").predictor.arrays["weight"], layer.weight.float(), 0)


def test_other_files_of_pytorchs_are_refused_by_their_kind(archive, tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "pickled.pt")
    with pytest.raises(
        ns.NetsharpError, match=r"pickled.pt cannot be opened: it holds no graph, but a pickle"
    ):
        ns.load(tmp_path / "pickled.pt")
    with pytest.raises(ns.NetsharpError, match="exported in training mode"):
        ns.load(saved(tmp_path / "m.pt2", nn.Dropout(), reals(2, 3)))
    with zipfile.ZipFile(archive) as file:
        config = json.loads(file.read(name := "mixed/data/weights/model_weights_config.json"))
    config["config"]["start"]["use_pickle"] = True
    rewritten(archive, tmp_path / "m.pt2", {name: json.dumps(config).encode()})
    with pytest.raises(ns.NetsharpError, match='"start" is not a plain tensor'):
        ns.load(tmp_path / "m.pt2")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.BatchNorm1d(3, track_running_stats=False), "mixes rows"),
        (nn.LazyLinear(2), "has no weights yet"),
        ("resnet", "expected a torch.nn.Module"),
    ],
)
def test_what_makes_no_model_is_refused(module, message):
    with pytest.raises(ns.NetsharpError, match=message):
        ns.from_torch(module, reals(2, 3))


def test_an_output_that_nothing_gives_is_refused(archive, tmp_path):
    with zipfile.ZipFile(archive) as file:
        document = json.loads(file.read(name := "mixed/models/model.json"))
    document["graph_module"]["graph"]["outputs"][0]["as_tensor"]["name"] = "missing"
    with pytest.raises(ns.NetsharpError, match="no operation gives"):
        ns.load(rewritten(archive, tmp_path / "m.pt2", {name: json.dumps(document).encode()}))


def test_a_damaged_file_opens_or_gets_a_clear_error(archive, tmp_path):
    refused = 0
    for seed in range(20):
        try:
            ns.load(damaged(archive, tmp_path / "m.pt2", seed))
        except ns.NetsharpError as error:
            assert "m.pt2" in str(error)
            refused += 1
    assert refused > 5
