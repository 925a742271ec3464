"""Checkpoints whose tokenizer, config and weights do not fit each other are refused before any training."""

import json

import pytest
import torch
import transformers

from kdbench.errors import UserError
from kdbench.models import sources
from kdbench.models.feature_model import FeatureModel
from kdbench.models.loading import load_classifier
from kdbench.models.metadata import load_metadata
from kdbench.sweep.planning.checks import check_token_types
from kdbench.tasks.kinds.classification import classification_head
from tests.support import tiny
from tests.support.architectures import tiny_body, tiny_config


def metadata_of(folder):
    return load_metadata(sources.pin(str(folder), None, "key"), "key")


@pytest.mark.parametrize("role", ["teacher", "student"])
def test_a_token_without_an_embedding_is_refused_if_a_text_has_it(bench, tmp_path, role):
    folder = tiny.save_encoder(tmp_path / "model", vocab_size=len(tiny.VOCABULARY) - 1)
    message = bench.refusal(f"{role}.checkpoint={folder}")
    assert f"{role}.checkpoint" in message
    assert "the token it, which has id 24, but the model has only 24 embeddings" in message


def test_a_token_without_an_embedding_that_no_text_has_gets_a_warning(bench, tmp_path):
    folder = tiny.save_encoder(tmp_path / "model", vocabulary=[*tiny.VOCABULARY, "url"])
    assert "such as url" in bench.launch(f"student.checkpoint={folder}", "dry_run=true").err

    tokens = tiny.tokens([4])
    tokens.input_ids[0, 1] = len(tiny.VOCABULARY)
    with pytest.raises(UserError, match="resize_token_embeddings"):
        FeatureModel(load_classifier(metadata_of(folder), folder, classification_head(("a", "b"))))(tokens)


def test_a_token_that_the_model_takes_for_the_pad_is_refused(bench, tmp_path):
    folder = tiny.save_encoder(tmp_path / "model", "roberta", pad_token_id=tiny.VOCABULARY.index("[CLS]"))
    assert "[CLS], which has id 2, which the model takes" in bench.refusal(f"student.checkpoint={folder}")


@pytest.mark.parametrize(
    ("family", "longest"), [("bert", 130), ("roberta", 129), ("camembert", 129), ("mpnet", 128)]
)
def test_the_longest_length_is_the_longest_that_runs(tmp_path, family, longest):
    model = tiny.classifier(family, layers=1)
    assert metadata_of(tiny.save(model, tmp_path)).max_length == longest
    model(torch.full((1, longest), 7))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.full((1, longest + 1), 7))


def test_a_model_with_one_token_type_trains_on_pairs_and_ships_a_tokenizer_without_types(bench, tmp_path):
    folder = tiny.save_encoder(tmp_path / "model", "roberta", layers=1, type_vocab_size=1)
    run = bench.train("method=finetune", "task=glue/mrpc", f"student.checkpoint={folder}")
    assert "token_type_ids" not in transformers.AutoTokenizer.from_pretrained(run.folder / "model")("a", "it")


def test_more_token_types_than_the_model_has_are_refused(tmp_path):
    tiny.classifier(layers=1).save_pretrained(tmp_path)
    words = {word: index for index, word in enumerate(["<pad>", "<unk>", "<cls>", "<sep>", "a"])}
    names = ["input_ids", "token_type_ids", "attention_mask"]
    transformers.FunnelTokenizer(vocab=words, model_input_names=names).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="gives 3 token types, but the model has 2"):
        check_token_types(metadata_of(tmp_path), 1, "key")


def test_a_student_with_pruned_heads_is_refused_before_its_teacher_trains(bench, tmp_path):
    body = tiny.classifier(layers=1, pruned_heads={0: [1]}).base_model
    body.encoder.layer[0].attention.self.query = torch.nn.Linear(32, 24)
    message = bench.refusal(f"student.checkpoint={tiny.save(body, tmp_path / 'model')}")
    assert "student.checkpoint" in message
    assert "pruned attention heads" in message


def test_a_model_without_a_state_for_each_token_learns_from_logits_only(bench, tmp_path, ready):
    student = f"student.checkpoint={tiny.save(tiny_body(tiny_config('funnel')), tmp_path / 'model')}"
    assert "a vector for each token" in bench.refusal(*ready, student, "method=mse")
    assert bench.train(*ready, student).result["model"]["layers"] == 2


@pytest.mark.parametrize("on_hub", [False, True])
def test_an_adapter_is_told_how_to_merge(tmp_path, monkeypatch, on_hub):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    monkeypatch.setattr(sources, "snapshot_download", lambda *_, **__: tmp_path)
    with pytest.raises(UserError, match=r"merge_and_unload.*student.checkpoint=merged"):
        sources.pin("owner/adapter" if on_hub else str(tmp_path), None, "student.checkpoint")


def test_an_optional_term_that_the_method_lacks_is_refused(bench):
    message = bench.refusal("method=recommended", "method.optional=[cosin]")
    assert "method.optional: recommended has no term cosin. Did you mean cosine?" in message
