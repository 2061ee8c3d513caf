"""Sentence encoders, beside `transformers`."""

import numpy as np
import pytest
from text.messages import FILLERS, ODD_TEXTS, tickets, write_encoder

import netsharp as ns
from netsharp.learners.sentence_encoders import USUAL_ENCODER, find_encoder
from netsharp.model.text.encoder import SentenceEncoder


@pytest.fixture
def folder(tmp_path):
    return write_encoder(tmp_path)


@pytest.mark.slow
@pytest.mark.linux("transformers")
@pytest.mark.parametrize("name", [None, USUAL_ENCODER])
def test_the_vectors_are_those_of_transformers(folder, name):
    from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerFast

    encoder, network = find_encoder(name or str(folder)), AutoModel.from_pretrained(name or folder)
    tokenizer = (AutoTokenizer if name else PreTrainedTokenizerFast).from_pretrained(name or folder)
    texts, wanted = [*ODD_TEXTS[:5], *(" ".join((FILLERS * 20)[:n]) for n in (0, 7, 30, 61, 300))], []
    for text in texts:
        tokens = tokenizer(
            text, truncation=True, max_length=encoder.settings.most_tokens, return_tensors="pt"
        )
        mean = network(tokens["input_ids"])[0][0].mean(0).detach().numpy()
        wanted.append(mean / np.linalg.norm(mean))
    np.testing.assert_allclose(encoder.encode(texts), wanted, atol=2e-5)
    np.testing.assert_allclose(encoder.encode(texts[:1]), wanted[:1], atol=2e-5)


@pytest.mark.slow
def test_a_model_holds_its_encoder_and_encodes_each_row_once(folder, monkeypatch):
    seen, encode = [], SentenceEncoder.encode
    monkeypatch.setattr(
        SentenceEncoder, "encode", lambda x, texts, *more: seen.extend(texts) or encode(x, texts, *more)
    )
    model, new = ns.train(tickets(100), label="topic", text_model=folder).model, tickets(20, 1)
    assert sorted(seen) == sorted(set(tickets(100)["message"]))
    model.save(path := folder / "m.netsharp")
    (folder / "model.safetensors").unlink()
    assert ns.load(path).predict(new).tolist() == new["topic"].to_list()
    assert str(folder.parent).encode() not in path.read_bytes()
    with pytest.raises(ns.NetsharpError, match="sentence encoder runs only in netsharp"):
        model.export(folder / "m.o")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"model_type": "t5"}'),
        ("config.json", ""),
        ("model.safetensors", "x"),
        ("tokenizer.json", "{}"),
    ],
)
def test_a_folder_that_is_no_encoder_is_refused(folder, name, content):
    (folder / name).write_text(content)
    with pytest.raises(ns.NetsharpError, match=r"is no sentence encoder|tokenizer .* can't be read"):
        ns.train(tickets(60), label="topic", text_model=folder)
