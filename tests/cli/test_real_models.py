"""Published models on real data."""

import pytest

from kdbench.models.loading import load_classifier
from kdbench.models.metadata import load_metadata
from kdbench.models.transforms.first_token import average_into_first_token
from kdbench.models.transforms.layers import KeepLayers, choose_blocks
from kdbench.tasks.kinds.classification import classification_head
from tests.support.hub import MINILM, published
from tests.support.rigs import changed, snapshot

pytestmark = pytest.mark.slow

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture
def real(bench, real_data):
    bench.defaults = [f"data_dir={real_data}", "hardware.threads=1", "wandb.mode=disabled"]
    return bench


def test_the_published_sst2_teacher_gets_794_of_872_right(real, toys):
    published(DISTILBERT)
    student = (f"student.checkpoint={toys.student}", "student.layers=null")
    run = real.train("teacher=distilbert_sst2", *student, "train.max_steps=1", "max_train=4")
    assert run.result["teacher_metrics"]["dev"]["accuracy"] == 794 / 872


def test_the_published_squad_teacher_finds_the_answers(real):
    published("distilbert/distilbert-base-cased-distilled-squad")
    models = ("teacher=distilbert_squad", "student=from_teacher", "student.layers=1")
    run = real.train("task=squad", *models, "max_train=2", "max_eval=40", "epochs=1")
    assert run.result["teacher_metrics"]["dev"]["f1"] > 0.75


@pytest.mark.parametrize("checkpoint", ["FacebookAI/roberta-base", "distilbert/distilgpt2"])
def test_real_roberta_and_gpt2_take_real_steps(real, checkpoint):
    published(checkpoint)
    models = (
        f"teacher.checkpoint={checkpoint}",
        "student=from_teacher",
        "student.layers=2",
        "train.dropout=0",
        "keep=none",
    )
    run = real.train(
        "method=fcd", "task=glue/mrpc", *models, "max_train=4", "max_eval=4", "epochs=3", "teacher.epochs=1"
    )
    assert 0 < run.values("terms/token_correlation")[-1] < run.values("terms/token_correlation")[0]


@pytest.mark.parametrize(
    ("checkpoint", "layers", "is_sink"),
    [(MINILM, 1, True), (MINILM, 2, True), (MINILM, 3, True), (MINILM, 6, False), (DISTILBERT, 2, False)],
)
def test_only_a_first_token_that_is_a_sink_is_changed(checkpoint, layers, is_sink):
    source = published(checkpoint)
    metadata = load_metadata(source, "key")
    model = load_classifier(metadata, source.folder, classification_head(("a", "b")))
    if blocks := choose_blocks(metadata, layers):
        KeepLayers(blocks).apply(model, metadata)
    before = snapshot(model)
    assert average_into_first_token(model, metadata, only_if_sink=True) == is_sink
    assert len(changed(model, before)) == is_sink
