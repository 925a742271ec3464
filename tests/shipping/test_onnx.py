"""The graphs that `export` writes: what ONNX Runtime fuses of them, and what int8 keeps."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

from kdbench.features import HeadSpec, Tokens
from kdbench.shipping import onnx_encoder, onnx_models
from kdbench.shipping.card import speed_notes
from kdbench.shipping.measure import Form
from kdbench.shipping.onnx_int8 import write_int8
from kdbench.shipping.onnx_models import OnnxModel, model_inputs, write_onnx
from tests.support import tiny

TEXT = HeadSpec("AutoModelForSequenceClassification", None, ("a", "b"))
SPAN = HeadSpec("AutoModelForQuestionAnswering", None, ("a", "b"), None, ("start_logits", "end_logits"), True)
TAGS = HeadSpec("AutoModelForTokenClassification", None, ("a", "b"), per_token=True)


def model_of(family, head=TEXT, **settings):
    torch.manual_seed(0)
    model = getattr(transformers, head.auto_class).from_config(tiny.config(family, layers=3, **settings))
    for parameter in model.requires_grad_(False).parameters():
        if parameter.dim() == 1:  # biases and norms start as zeros and ones, which would hide a mix-up
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def written(model, path, head=TEXT):
    write_onnx(model, model.config.model_type == "bert", head, 128, path)
    return path


def operators_after_loading(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def assert_standard(path):
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}


@pytest.mark.parametrize("head", [TEXT, SPAN], ids=["text", "span"])
@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta"])
def test_the_graph_is_standard_is_fused_on_loading_and_gives_pytorchs_logits(tmp_path, family, head):
    path = written(model := model_of(family, head), tmp_path / "model.onnx", head)
    assert_standard(path)
    found, whole = operators_after_loading(path), 3 if head.per_token else 2  # the last reads one token
    assert (found["Attention"], found["SkipLayerNormalization"], found["BiasGelu"]) == (whole, 2 * whole, 3)
    assert found["EmbedLayerNormalization"] == ("roberta" not in family)
    for lengths, on_the_left in (([3], False), ([100, 2, 57], False), ([9, 4], True)):
        made = tiny.tokens(lengths)
        parts = (made.input_ids, made.token_type_ids if family == "bert" else None, made.attention_mask)
        tokens = Tokens(*(part.flip(1) if on_the_left and part is not None else part for part in parts))
        expected = model(**model_inputs(tokens))
        for name, logits in zip(head.logit_names, OnnxModel(path).run(tokens), strict=True):
            np.testing.assert_allclose(logits, expected[name], atol=1e-4)


@pytest.mark.parametrize("head", [TEXT, TAGS], ids=["text", "tags"])
@pytest.mark.parametrize("form", ["camembert", "electra", "electra, small"])
def test_other_encoders_of_berts_kind_and_their_taggers_are_fused_too(tmp_path, form, head):
    model = model_of(form.partition(",")[0], head, **{"embedding_size": 16} if "small" in form else {})
    path, tokens = tmp_path / "model.onnx", tiny.tokens([9, 4])
    onnx.save(onnx_encoder.encoder_graph(model, list(model_inputs(tokens)), head), path)
    assert_standard(path)
    # Not the last block if it reads one token, nor a first one that does not follow a norm.
    assert operators_after_loading(path)["Attention"] == 2 + head.per_token - ("small" in form)
    np.testing.assert_allclose(
        OnnxModel(path).run(tokens)[0], model(**model_inputs(tokens)).logits, atol=1e-4
    )


def test_relu_and_a_single_token_type_give_pytorchs_logits_too(tmp_path):
    model, tokens = model_of("bert", hidden_act="relu", type_vocab_size=1), tiny.tokens([7, 3])
    path = written(model, tmp_path / "model.onnx")
    assert onnx.load(path).producer_name == onnx_encoder.PRODUCER
    expected = model(tokens.input_ids, tokens.attention_mask).logits
    np.testing.assert_allclose(OnnxModel(path)(tokens), expected, atol=1e-4)


@pytest.mark.parametrize("settings", [{"hidden_act": "silu"}, {"is_decoder": True}])
def test_an_encoder_with_other_arithmetic_is_left_to_the_exporter(settings):
    assert onnx_encoder.encoder_graph(model_of("bert", **settings), ["input_ids"], TEXT) is None


def test_a_fused_graph_with_other_logits_gives_way_to_the_plain_one(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(onnx_encoder, "_MASKED", 0.0)  # wrong on padded batches alone
    monkeypatch.setattr(onnx_models.log, "warning", warnings.append)
    monkeypatch.setattr(onnx_models, "_trace", lambda *given: given[-1].write_text("traced"))
    assert written(model_of("bert"), tmp_path / "model.onnx").read_text() == "traced"
    assert "is off PyTorch's logits" in warnings[0]


def large_in_the_table(model):
    model.bert.embeddings.word_embeddings.weight[:, 0] = 30
    model.bert.embeddings.LayerNorm.weight[1:] *= 40
    model.bert.embeddings.LayerNorm.weight[0] = 0


def large_in_the_states(model):
    for block in model.bert.encoder.layer:
        block.intermediate.dense.weight[:2] *= 100
        block.output.dense.weight[:, :2] /= 100


@pytest.mark.parametrize("enlarge", [large_in_the_table, large_in_the_states])
def test_int8_is_a_quarter_of_the_size_and_survives_a_few_large_columns(tmp_path, enlarge):
    enlarge(model := model_of("bert", width=64, vocab_size=4000))
    plain, small = written(model, tmp_path / "model.onnx"), tmp_path / "int8.onnx"
    write_int8(plain, small, [tiny.tokens([20], seed) for seed in range(8)])
    assert_standard(small)
    assert small.stat().st_size < 0.3 * plain.stat().st_size

    from onnxruntime.quantization import quantize_dynamic  # by now it leaves `sys.path` alone

    quantize_dynamic(plain, stock := tmp_path / "stock.onnx", per_channel=True, reduce_range=True)
    rows = [tiny.tokens([12], seed) for seed in range(100, 120)]
    exact, ours, theirs = (np.concatenate(list(map(OnnxModel(path), rows))) for path in (plain, small, stock))
    assert np.abs(ours - exact).mean() < np.abs(theirs - exact).mean() / 3


def test_a_note_says_when_int8_is_no_faster():
    def notes(milliseconds):
        times = {"student, ONNX": 2, "student, ONNX int8": milliseconds}
        return " ".join(speed_notes([Form(name, {}, 1, milliseconds=time) for name, time in times.items()]))

    assert "no faster" in notes(2.5)
    assert "no faster" not in notes(1.5)


@pytest.mark.parametrize(("given", "left"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_onnx_runtimes_telemetry_is_off_unless_the_user_says_otherwise(given, left):
    others = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    code = "import os, kdbench.shipping; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=others | given, text=True).strip() == left
    )
