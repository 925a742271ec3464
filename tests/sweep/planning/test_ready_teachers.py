"""Teachers that are used as they are: every kind of head, and those that must not teach."""

import copy
import shlex

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from kdbench.models.heads import output_order
from kdbench.models.metadata import load_metadata
from kdbench.models.sources import pin
from tests.support import tiny
from tests.support.hub import published

ROWS = tiny.reviews(120)
SIGMOID = "torch.nn.modules.activation.Sigmoid"


def encode(texts):
    words = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(tiny.VOCABULARY)})
    return words(list(texts), padding=True, return_tensors="pt")


@pytest.fixture(scope="module")
def trained():
    """One logit for praise, with a bias that stayed zero."""
    model = tiny.classifier(layers=1, num_labels=1).eval()
    model.classifier.bias.requires_grad_(False)
    inputs, labels = encode(text for text, _ in ROWS[:48]), torch.arange(48.0) % 2
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(50):
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(model(**inputs).logits[:, 0], labels).backward()
        optimizer.step()
    return model


@pytest.fixture
def teach(bench, tmp_path):
    """The overrides for a model as the ready teacher of a table, with those changes to its config."""

    def overrides(model, rows=ROWS, **settings):
        model = copy.deepcopy(model)
        model.config.update(settings)
        train, dev = (
            tiny.write_csv(tmp_path / name, own) for name, own in (("a.csv", rows[30:]), ("b.csv", rows[:30]))
        )
        teacher = tiny.save(model, tmp_path / "teacher")
        return (
            "task=table",
            f"task.train={train}",
            f"task.dev={dev}",
            "teacher=ready",
            f"teacher.checkpoint={teacher}",
        )

    return overrides


def dev_logit(model):
    return model(**encode(text for text, _ in ROWS[:30])).logits[:, 0].detach()


def scores(top):
    return [
        (text, top * (0.8 * (label == "praise") + number / 600)) for number, (text, label) in enumerate(ROWS)
    ]


CUT = ("student=from_teacher", "student.checkpoint=null")


def test_one_logit_is_the_log_odds_of_a_class(bench, teach, trained):
    run = bench.train(*teach(trained), *CUT, "lr=1e-9")
    stored = run.predictions()
    for column in ("teacher_logits", "logits"):
        torch.testing.assert_close(
            torch.tensor(stored[column]).softmax(1)[:, 1], dev_logit(trained).sigmoid()
        )
    assert run.result["teacher_metrics"]["dev"]["accuracy"] > 0.9
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(run.folder / "model")
    assert plain.config.id2label == {0: "blame", 1: "praise"}


@pytest.mark.parametrize(
    ("name", "classes", "given", "order"),
    [
        ("LABEL_0", ("no", "yes"), None, (0, 1)),
        ("toxic", ("toxic", "welcome"), None, (1, 0)),
        ("LABEL_0", ("related", "unrelated"), None, (1, 0)),
        ("LABEL_0", ("a", "b"), ("a",), (1, 0)),
        ("LABEL_0", ("a", "b"), ("b", "a"), (1, 0)),
    ],
)
def test_which_class_one_logit_stands_for(tmp_path, name, classes, given, order):
    source = pin(str(tiny.save_fine_tuned(tmp_path, [name], layers=1)), None, "key")
    assert output_order(load_metadata(source, "key"), classes, given) == order


@pytest.mark.parametrize(
    ("top", "settings"),
    [
        (1, {"sentence_transformers": {"activation_fn": SIGMOID}}),
        (5000, {"sbert_ce_default_activation_function": SIGMOID}),
    ],
)
def test_a_sigmoid_head_gives_scores_in_the_range_of_the_labels(bench, teach, trained, top, settings):
    rows = scores(top)
    run = bench.train(*teach(trained, rows, **settings), *CUT, "lr=1e-9")
    low, high = (0, 1) if top == 1 else (min(y for _, y in rows[30:]), max(y for _, y in rows[30:]))
    stored, logit = run.predictions(), dev_logit(trained)
    torch.testing.assert_close(
        torch.tensor(stored["teacher_prediction"]), low + (high - low) * logit.sigmoid()
    )
    torch.testing.assert_close(torch.tensor(stored["prediction"]), low + (high - low) * (0.5 + logit / 4))
    assert "Sigmoid" not in (run.folder / "model" / "config.json").read_text()


def test_a_teacher_that_scores_on_another_scale_gets_a_warning(bench, teach, trained):
    assert "scores on another scale" in bench.launch(*teach(trained, scores(1)), "dry_run=true").err


def test_a_teacher_read_the_wrong_way_is_refused_with_an_order_that_works(bench, teach, trained):
    overrides = teach(trained, id2label={0: "blame"})
    (remedy,) = (word for word in bench.refusal(*overrides).split() if "teacher.labels" in word)
    assert shlex.split(remedy) == ["teacher.labels=[blame,praise]"]
    bench.launch(*overrides, *shlex.split(remedy), "dry_run=true")


def test_a_teacher_too_large_for_the_launch_is_scored_by_its_runs(bench, teach, trained, monkeypatch):
    monkeypatch.setattr("kdbench.sweep.planning.model_checks._MOST_PARAMETERS", 1000)
    finished = bench.attempt(*teach(trained, id2label={0: "blame"}))
    assert "too large to load before launch" in finished.out
    assert "teacher.labels=[blame,praise]" in finished.err
    assert (finished.status, bench.students()) == (1, [])


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_fresh_head_on_a_trained_body_is_refused(bench, teach, trained, tmp_path, file):
    model = copy.deepcopy(trained)
    model.classifier.weight.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(len(file)))
    overrides = teach(model)
    if file.endswith(".bin"):
        (tmp_path / "teacher" / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "teacher" / file)
    assert "has no trained head" in bench.refusal(*overrides)


@pytest.mark.parametrize("family", ["xlm-roberta", "gpt2"])
def test_a_fresh_head_of_another_shape_is_refused(bench, teach, family):
    model = tiny.classifier(family, layers=1, id2label={0: "blame", 1: "praise"})
    assert "has no trained head" in bench.refusal(*teach(model))


def test_a_head_as_torch_draws_it_is_refused(bench, teach, trained):
    model = copy.deepcopy(trained)
    torch.manual_seed(0)
    model.classifier = torch.nn.Linear(model.config.hidden_size, 2)
    assert "has no trained head" in bench.refusal(*teach(model, id2label={0: "blame", 1: "praise"}))


def test_a_head_that_is_drawn_by_its_width_is_refused(bench, teach):
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.ModernBertConfig(vocab_size=len(tiny.VOCABULARY), **ids, **sizes)
    torch.manual_seed(0)
    model = transformers.ModernBertForSequenceClassification(config)
    assert model.classifier.weight.std() > 3 * config.initializer_range
    assert "has no trained head" in bench.refusal(*teach(model, id2label={0: "blame", 1: "praise"}))


def test_a_teacher_that_knows_nothing_gets_a_warning(bench, teach, trained):
    constant = tiny.classifier(layers=1, id2label={0: "blame", 1: "praise"})
    constant.classifier.bias.data[1] += 50
    assert "puts all of 120 rows in the class praise" in bench.launch(*teach(constant), "dry_run=true").err
    unrelated = [(text, ("blame", "praise")[number // 2 % 2]) for number, (text, _) in enumerate(ROWS)]
    assert "not clearly better than chance" in bench.launch(*teach(trained, unrelated), "dry_run=true").err
    assert "little to teach" not in bench.launch(*teach(trained), "dry_run=true").err


def test_a_head_that_is_not_in_the_file_is_refused(bench, teach, trained, tmp_path):
    overrides = teach(trained)
    (tmp_path / "teacher" / "model.safetensors").unlink()
    body = {name: value for name, value in trained.state_dict().items() if name.startswith("bert.")}
    torch.save(body, tmp_path / "teacher" / "pytorch_model.bin")
    assert "classifier.bias is not among its weights" in bench.refusal(*overrides)


@pytest.mark.parametrize(
    ("classes", "problem", "cause"),
    [
        (["blame", "praise"], "multi_label_classification", "multi-label"),
        (["a"], "regression", "not the odds"),
    ],
)
def test_outputs_that_are_no_odds_of_the_classes_are_refused(bench, teach, classes, problem, cause):
    model = tiny.classifier(layers=1, id2label=dict(enumerate(classes)), problem_type=problem)
    assert cause in bench.refusal(*teach(model))


@pytest.mark.slow
def test_a_published_reranker_teaches_a_student_that_exports_with_the_same_logits(bench, tmp_path):
    reranker = published("cross-encoder/ms-marco-MiniLM-L6-v2").checkpoint
    capitals = {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi", "Japan": "Tokyo"}
    rows = [
        row
        for land, city in capitals.items()
        for row in (
            (f"what is the capital of {land}", f"{city} is the capital of {land}.", "relevant"),
            (f"what is the capital of {land}", f"It often rains when I cook in {city}.", "irrelevant"),
        )
    ]
    header = ("query", "passage", "label")
    train, dev = (
        tiny.write_csv(tmp_path / name, own, header)
        for name, own in (("a.csv", rows[4:]), ("b.csv", rows[:4]))
    )
    table = (
        "task=table",
        f"task.train={train}",
        f"task.dev={dev}",
        "task.text=query",
        "task.text_pair=passage",
    )
    run = bench.train(*table, "teacher=ready", f"teacher.checkpoint={reranker}", *CUT, "student.layers=1")
    assert run.result["teacher_metrics"]["dev"]["accuracy"] == 1

    out = tmp_path / "shipped"
    assert bench.call("export", run.folder, "--out", out).status == 0
    queries, passages, _ = map(list, zip(*rows[:4], strict=True))
    inputs = transformers.AutoTokenizer.from_pretrained(out)(
        queries, passages, padding=True, return_tensors="pt"
    )
    logits = transformers.AutoModelForSequenceClassification.from_pretrained(out)(**inputs).logits
    np.testing.assert_allclose(logits.detach(), run.predictions()["logits"], atol=1e-5)
