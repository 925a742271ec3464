"""Tagging and multi-label tasks through every command."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from pyarrow import parquet
from scipy.special import expit
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import f1_score

from kdbench.compression import outcome, shapes
from kdbench.report.results.records import read_store
from kdbench.runs.store import Store
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.tasks.kinds.tagging import Tagging
from kdbench.training.loop.trainer import Step
from kdbench.training.teachers import model as model_teacher
from tests.support import lists, tiny
from tests.support.launching import same_weights

pytestmark = pytest.mark.slow
KINDS = ["tokens", "multilabel"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    (texts := root / "texts.txt").write_text("".join(f"{text}\n" for text, _ in lists.comments(210, seed=5)))
    return {
        "tokens": SimpleNamespace(
            train=lists.write_conll(root / "train.conll", lists.sentences(48)),
            dev=lists.write_conll(root / "dev.conll", lists.sentences(20, seed=1, longest=20)),
            ready=lists.save_tagger(root / "tagger", lists.TAGS[::-1]),
            texts=texts,
        ),
        "multilabel": SimpleNamespace(
            train=lists.write_comments(root / "train.csv", lists.comments(60)),
            dev=lists.write_comments(root / "dev.csv", lists.comments(20, seed=1)),
            ready=lists.save_multilabel(root / "labeller", lists.LABELS[::-1], thresholds=[0.4, 0.45, 0.55]),
            texts=texts,
        ),
    }


@pytest.fixture
def task(files, kind):
    return "task=table", f"task.kind={kind}", f"task.train={files[kind].train}", f"task.dev={files[kind].dev}"


@pytest.fixture
def taught(files, kind):
    return "teacher=ready", f"teacher.checkpoint={files[kind].ready}"


def by_library(kind, labels, predictions):
    if kind == "tokens":
        return {"entity_f1": entity_f1(labels, predictions)}
    return {
        f"{how}_f1": f1_score(labels, predictions, average=how, zero_division=0) for how in ("micro", "macro")
    }


def card_prints(folder, monkeypatch, capsys):
    """What each of the card's examples prints."""
    monkeypatch.chdir(folder)
    for code in re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL):
        exec(code, {})
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("kind", KINDS)
def test_a_student_learns_and_ships(bench, task, files, kind, tmp_path, monkeypatch, capsys):
    tuned = ["task.thresholds=tuned", "task.metrics=[macro_f1,micro_f1]"] * (kind == "multilabel")
    longer = (
        "epochs=12",
        "batch_size=8",
        "teacher.batch_size=8",
        "lr=5e-3",
        "teacher.epochs=12",
        "teacher.lr=3e-3",
        "log.score_every=12",
    )
    out = bench.launch(*task, *tuned, *longer, "task.class_weights=sqrt", "max_length=24").out
    (run,) = bench.students()
    stored, metrics = run.predictions(), run.result["metrics"]["dev"]
    assert metrics[run.result["primary_metric"]] > 0.6
    for prefix in ("", "teacher_"):
        for name, value in by_library(kind, stored["label"], stored[f"{prefix}prediction"]).items():
            assert run.result[f"{prefix}metrics"]["dev"][name] == pytest.approx(value)
    assert re.search(r"class shares of table, in \d+ training (words: 'O' \d|rows: ')", out)
    assert re.search(r"always '(O' +0\.00|(blame|film|praise)' +\d)", out)

    folder = tmp_path / "export"
    assert bench.call("export", run.folder, "--int8", "--out", folder).status == 0
    forms = {form["name"]: form for form in json.loads((folder / "kdbench.json").read_text())["forms"]}
    assert (forms["student, ONNX"]["agreement"], forms["student, ONNX"]["metrics"]) == (1, metrics)
    config = json.loads((folder / "config.json").read_text())
    if kind == "multilabel":
        assert config["problem_type"] == "multi_label_classification"
        assert config["thresholds"] != [0.5] * 3
        assert (expit(np.array(stored["logits"])) >= config["thresholds"]).astype(int).tolist() == stored[
            "prediction"
        ]
        stored["prediction"] = [
            np.array(lists.LABELS)[np.flatnonzero(row)].tolist() for row in stored["prediction"]
        ]
    for flags in ([], ["--onnx"]):
        assert bench.call("predict", folder, files[kind].dev, "-o", tmp_path / "p.jsonl", *flags).status == 0
        rows = map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines())
        assert [row["word_tags" if kind == "tokens" else "prediction"] for row in rows] == stored[
            "prediction"
        ]

    least = f"{run.result['primary_metric']}=0.6"
    finished = bench.call(
        "evaluate",
        folder,
        files[kind].dev,
        "--against",
        bench.teachers()[0].folder,
        "--min",
        least,
        "-o",
        tmp_path / "e",
    )
    assert finished.status == 0, finished.err
    found = json.loads((tmp_path / "e/evaluation.json").read_text())
    for side, scores in (("model", metrics), ("teacher", run.result["teacher_metrics"]["dev"])):
        assert {name: found[side]["metrics"][name]["value"] for name in scores} == pytest.approx(scores)
    assert [each["name"] for each in found["model"]["per_class"]] == (
        lists.LABELS if kind == "multilabel" else ["bad", "good"]
    )
    assert bench.call("analyze", run.folder).status == 0
    torch_line, onnx_line = card_prints(folder, monkeypatch, capsys)
    assert torch_line == onnx_line

    if kind == "tokens":
        (plain := tmp_path / "plain.txt").write_text(
            "  The plot was GREAT so it is\n" + "the film is " * 20 + "awful\n"
        )
        assert bench.call("predict", folder, plain, "-o", tmp_path / "p.parquet").status == 0
        short, long = parquet.read_table(tmp_path / "p.parquet").to_pylist()
        (piped,) = transformers.pipeline(
            "token-classification", str(folder), aggregation_strategy="first", device="cpu"
        )(short["text"])
        assert [(e["type"], e["start"], e["end"]) for e in short["prediction"]] == [("good", 15, 20)]
        assert (piped["entity_group"], piped["start"], piped["end"]) == ("good", 15, 20)
        assert [(e["type"], e["start"], e["text"]) for e in long["prediction"]] == [("bad", 240, "awful")]


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_trains_or_is_refused_with_the_reason(bench, task, taught, kind):
    refused = {"tokens": {"knn", "srrl"}, "multilabel": {"knn"}}[kind]
    for method in sorted(refused):
        assert re.search(
            "each word has a tag|any number of labels", bench.refusal(*task, *taught, f"method={method}")
        )
    methods = sorted(set(ConfigComposer.open().options("method")) - refused)
    bench.launch(
        "-m",
        *task,
        *taught,
        f"method={','.join(methods)}",
        "max_train=16",
        "max_eval=4",
        "batch_size=8",
        "relation_heads=4",
    )
    assert sorted(run.result["method"] for run in bench.students()) == methods
    assert all(np.isfinite(run.values("loss")).all() for run in bench.students())


@pytest.mark.parametrize("kind", KINDS)
def test_the_cache_and_an_interruption_change_nothing(bench, task, taught, files, kind, monkeypatch):
    words = (
        *task,
        *taught,
        f"task.unlabeled={files[kind].texts}",
        "batch_size=64",
        "checkpoint.every_steps=1",
        "+terms.logit_mse.weight=1",
    )
    whole, live = bench.train(*words), bench.elsewhere("live").train(*words, "cache.enabled=false")
    assert (whole.result["teacher_cached"], live.result["teacher_cached"]) == (True, False)
    assert whole.values("loss") == pytest.approx(live.values("loss"), rel=1e-4)
    broken, call, steps = bench.elsewhere("broken"), Step.__call__, []

    def failing_once(self, info, *args, **options):
        steps.append(info.step)
        if len(steps) == 3:
            raise RuntimeError("a node failed")
        return call(self, info, *args, **options)

    monkeypatch.setattr(Step, "__call__", failing_once)
    assert broken.attempt(*words).status != 0
    assert same_weights(broken.train(*words), whole)
    assert steps[:4] == [0, 1, 2, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_reports_bootstrap_from_a_store_and_from_a_collected_file(bench, task, taught, tmp_path):
    bench.launch("-m", *task, *taught, "method=finetune,kd", "seed=1,2", "lr=1e-2")
    assert read_store(Store(bench.output_dir)).problems == []
    assert bench.call("collect", tmp_path / "runs.csv", bench.output_dir).status == 0
    for source, out in ((bench.output_dir, "a"), (tmp_path / "runs.csv", "b")):
        assert bench.call("report", source, "--out", tmp_path / out).status == 0
    intervals = [
        re.findall(r"[-+−]\d+\.\d+ to [-+−]\d+\.\d+", (tmp_path / out / "results.md").read_text())
        for out in "ab"
    ]
    assert intervals[0] == intervals[1] != []


@pytest.mark.parametrize("kind", KINDS)
def test_a_ready_teacher_is_read_by_its_names_and_its_thresholds(bench, task, taught, files, kind):
    order = lists.TAGS if kind == "tokens" else lists.LABELS
    stored = bench.train(*task, *taught, f"task.labels=[{','.join(order)}]", "max_length=64").predictions()
    folder = files[kind].ready
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if kind == "tokens":
        model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
        logits = model(**tokenizer(" ".join(stored["words"][0]), return_tensors="pt")).logits[0, 1:-1]
        assert stored["teacher_prediction"][0] == [model.config.id2label[int(at)] for at in logits.argmax(1)]
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        inputs = tokenizer(
            [text for text, _ in lists.comments(20, seed=1)], padding=True, return_tensors="pt"
        )
        said = model(**inputs).logits.sigmoid() >= torch.tensor([0.4, 0.45, 0.55])
        assert stored["teacher_prediction"] == said.flip(1).int().tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_compress_takes_the_kind_from_its_teacher(bench, files, kind, tmp_path, monkeypatch):
    def by_size(models, rounds=0):  # in place of the clock
        return [model.num_parameters(exclude_embeddings=True) / 1e3 for model, _ in models]

    for module in (shapes, outcome):
        monkeypatch.setattr(module, "milliseconds", by_size)
    own, folder = files[kind], tmp_path / "small"
    words = ("epochs=1", "hardware.device=cpu", "hardware.threads=1", "--output-dir", bench.output_dir)
    finished = bench.call(
        "compress", own.ready, own.texts, *words, "--speedup", 3, "--dev", own.dev, "--onnx", "-o", folder
    )
    assert finished.status == 0, finished.err
    assert {"tokens": "entity agreement", "multilabel": "label agreement"}[kind] in finished.out
    _, student, graph = json.loads((folder / "kdbench.json").read_text())["compression"]["models"]
    assert (graph["score"], graph["agreement"]) == (student["score"], student["agreement"])
    assert student["agreement"] > 0.3
    assert json.loads((folder / "config.json").read_text()).get("thresholds") == (
        [0.4, 0.45, 0.55] if kind == "multilabel" else None
    )


@pytest.mark.parametrize("kind", ["tokens"])
@pytest.mark.parametrize("padding", ["mask", "include"])
def test_texts_get_their_tags_from_the_cache_as_from_the_teacher(bench, taught, files, padding, monkeypatch):
    passes, labels = [], []
    predict, tags = model_teacher.predict_once, Tagging.labels
    monkeypatch.setattr(model_teacher, "_ROWS_PER_READ", 50)
    monkeypatch.setattr(
        model_teacher, "predict_once", lambda *given: passes.append(len(given[1])) or predict(*given)
    )
    monkeypatch.setattr(Tagging, "labels", lambda *given: labels.append(tags(*given)) or labels[-1])
    task = ("task=table", "task.kind=tokens", f"task.train={files['tokens'].texts}", "max_length=8")
    words = (*task, *taught, "method=kd", "train.max_steps=1", f"padding={padding}")
    words += ("+terms.mse.weight=1",)  # without a term on layers, a run counts no pads
    bench.train(*words, "cache.enabled=true")
    assert max(passes) < len(labels[0]) / 2  # the windows of dev alone
    bench.elsewhere("live").train(*words, "cache.enabled=false")
    assert max(passes) == len(labels[0])
    assert len(labels[0].unique()) > 2
    assert torch.equal(labels[0], labels[-1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_head_starts_at_the_class_shares_and_a_trained_one_stays(bench, task, files, kind):
    words = (*task, "method=finetune", "lr=1e-9", "train.max_steps=1")
    run = bench.train(*words)
    bias = run.weights["classifier.bias"]
    if kind == "tokens":
        tags = [tag for _, row in lists.sentences(48) for tag in row]
        found, shares = bias.softmax(0), [tags.count(tag) / len(tags) for tag in run.result["labels"]]
    else:
        found = bias.sigmoid()
        shares = [np.mean([name in row for _, row in lists.comments(60)]) for name in run.result["labels"]]
    assert found.tolist() == pytest.approx(shares, abs=0.005)
    trained = bench.train(*words, f"student.checkpoint={files[kind].ready}")
    assert trained.weights["classifier.bias"].abs().max() < 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_the_saved_model_gives_the_stored_scores_after_selecting_and_trimming(
    bench, task, taught, files, kind, tmp_path
):
    tuned = ["task.thresholds=tuned"] * (kind == "multilabel")
    paths = ("method=mse", "padding=include", "max_train=32", "task.unlabeled=rest", "student.vocabulary=20")
    run = bench.train(*task, *taught, *tuned, *paths, "select=best", "epochs=3", "lr=1e-2")
    assert bench.call("evaluate", run.folder, files[kind].dev, "-o", tmp_path / "e").status == 0
    found = json.loads((tmp_path / "e/evaluation.json").read_text())["model"]["metrics"]
    for name, value in run.result["metrics"]["dev"].items():
        assert found[name]["value"] == pytest.approx(value)


def test_a_tables_columns_teach_several_labels(bench, tmp_path):
    rows = [
        (text, *(0.9 if name in labels else 0.2 for name in lists.LABELS))
        for text, labels in lists.comments(40)
    ]
    file = tiny.write_csv(
        tmp_path / "a.csv", rows, ("text", *(f"probability_{name}" for name in lists.LABELS))
    )
    bench.defaults = [word for word in bench.defaults if not word.startswith("teacher.")]
    run = bench.train("task=table", "task.kind=multilabel", f"task.train={file}", "teacher=table")
    stored = run.predictions()
    assert run.result["primary_metric"] == "label_agreement"
    assert expit(np.array(stored["teacher_logits"])) == pytest.approx(
        np.array([rows[row][1:] for row in stored["row"]])
    )


@pytest.mark.parametrize("kind", ["tokens"])
def test_what_cannot_work_is_refused_before_launch(bench, task, files, ready, toys):
    assert "would spoil" in bench.refusal(*task, "augment=true")
    assert "each word has a tag" in bench.refusal(*task, "teacher=table", "teacher.checkpoint=null")
    assert "BertForSequenceClassification" in bench.refusal(*task, *ready)
    several = ("task=table", "task.kind=multilabel", f"task.train={files['multilabel'].train}")
    assert "has 2 outputs" in bench.refusal(*several, *ready)
    assert "needs classes" in bench.refusal("task=glue/stsb", "task.class_weights=balanced")
    assert "no term on the labels" in bench.refusal(*ready, "method=compress", "task.class_weights=balanced")
    mixed = bench.call("evaluate", files["tokens"].ready, files["tokens"].dev, "--against", toys.ready)
    assert (mixed.status, "different kinds of answer" in mixed.err) == (2, True)


def test_class_weights_make_another_run_and_the_table_shows_the_largest_class(bench, tmp_path):
    rows = [
        (text, "rare" if number % 20 == 0 else "usual") for number, (text, _) in enumerate(tiny.reviews(60))
    ]
    file = tiny.write_csv(tmp_path / "a.csv", rows)
    words = ("task=table", f"task.train={file}", f"task.dev={file}", "method=finetune")
    out = bench.launch(*words).out
    assert "in 60 training rows: 'usual' 95%, 'rare' 5%" in out
    assert "task.class_weights=balanced" in out
    assert re.search(r"always 'usual' +95\.00 +48\.72", out)
    assert not same_weights(bench.students()[0], bench.train(*words, "task.class_weights=balanced"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["llama", "modernbert", "deberta-v2"])
def test_a_narrow_student_of_a_newer_family_gives_its_stored_answers_in_plain_transformers(
    bench, task, kind, family, tmp_path
):
    teacher = tiny.save_encoder(tmp_path / "teacher", family, layers=3)
    student = ("student=narrow", "student.checkpoint=null", "student.layers=[1,3]", "student.width=16")
    sizes = ("max_train=16", "max_eval=4", "max_length=64")
    run = bench.train(*task, f"teacher.checkpoint={teacher}", *student, *sizes, "method=recommended")
    stored, folder = run.predictions(), run.folder / "model"
    rows = lists.sentences(20, seed=1, longest=20) if kind == "tokens" else lists.comments(20, seed=1)
    text, head = rows[stored["row"][0]][0], "Token" if kind == "tokens" else "Sequence"
    model = getattr(transformers, f"AutoModelFor{head}Classification").from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        text, is_split_into_words=kind == "tokens", return_tensors="pt"
    )
    logits = model(input_ids=inputs.input_ids).logits[0]
    assert (model.config.hidden_size, model.config.num_hidden_layers) == (16, 2)
    torch.testing.assert_close(
        logits[1:-1] if kind == "tokens" else logits, torch.tensor(stored["logits"][0])
    )


@pytest.mark.parametrize("kind", ["multilabel"])
def test_an_exports_thresholds_can_be_edited_without_training(bench, task, files, tmp_path):
    run, folder = bench.train(*task, "method=finetune", "train.max_steps=1"), tmp_path / "export"
    assert bench.call("export", run.folder, "--out", folder).status == 0
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"thresholds": [0.01, 0.99, 0.01]}))
    dev, out = files["multilabel"].dev, tmp_path / "p.jsonl"
    assert bench.call("predict", folder, dev, "-o", out).status == 0
    assert {tuple(json.loads(line)["prediction"]) for line in out.read_text().splitlines()} == {
        ("blame", "praise")
    }
    assert bench.call("evaluate", folder, dev, "-o", tmp_path / "e").status == 0
    found = json.loads((tmp_path / "e/evaluation.json").read_text())["model"]["per_class"]
    assert [label["predicted"] for label in found] == [20, 0, 20]
