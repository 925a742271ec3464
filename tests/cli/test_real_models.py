"""Published models on real data."""

import pytest

from kdbench.errors import UnavailableError
from kdbench.models.blueprint import read_blueprint
from kdbench.models.first_token import average_into_first_token
from kdbench.models.loading import load_classifier
from kdbench.models.sources import fetch, pin
from tests.support.rigs import changed, snapshot

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_the_published_sst2_teacher_gets_794_of_872_right(bench, real_data):
    bench.defaults = [f"data_dir={real_data}", "preset=laptop", "hardware.threads=1", "wandb.mode=disabled"]
    overrides = ("teacher=distilbert_sst2", "train.max_steps=1", "max_train=32")
    try:
        (run,) = bench.plan(*overrides).students
        fetch(run.spec.teacher.source, "teacher.checkpoint")
    except UnavailableError as error:
        pytest.skip(str(error))
    assert bench.train(*overrides).result["teacher_metrics"]["dev"]["accuracy"] == 794 / 872


@pytest.mark.parametrize(
    ("checkpoint", "layers", "is_sink"),
    [(MINILM, 1, True), (MINILM, 2, True), (MINILM, 3, True), (MINILM, 6, False), (DISTILBERT, 2, False)],
)
def test_only_a_first_token_that_is_a_sink_is_changed(checkpoint, layers, is_sink):
    try:
        source = pin(checkpoint, None, "key")
        folder = fetch(source, "key")
    except UnavailableError as error:
        pytest.skip(str(error))
    blueprint = read_blueprint(source, "key")
    model = load_classifier(blueprint, folder, ("a", "b"), blocks=blueprint.choose_blocks(layers))
    before = snapshot(model)
    assert average_into_first_token(model, blueprint, only_if_sink=True) == is_sink
    assert len(changed(model, before)) == is_sink
