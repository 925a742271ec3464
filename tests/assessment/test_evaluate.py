"""`kdbench evaluate` against plain transformers, scikit-learn and SciPy."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from scipy import special, stats
from sklearn import metrics

from kdbench.assessment import intervals
from kdbench.assessment.classifiers import open_classifier
from kdbench.assessment.evaluation import evaluate
from kdbench.assessment.examples import match_labels, read_rows
from kdbench.assessment.names import find_model
from kdbench.assessment.running import LoadedClassifier
from kdbench.runs.store import Store
from kdbench.tasks.kinds.answers.measures import METRICS
from kdbench.tasks.table.columns import ColumnHints
from kdbench.tasks.table.config import ReadOptions
from kdbench.tasks.table.formats import locate_table
from tests.support import tiny

TEXTS = [text for text, _ in tiny.reviews(90)]
CLASSES = ["Bad", "so so", "Good"]
LABELS = np.arange(90) % 3


def logits_of(folder, *sides, **options):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*sides, padding=True, **options)
    with torch.no_grad():
        return model(**inputs.convert_to_tensors("pt")).logits.double().numpy()


def save_varied(folder, classes, seed=0, **settings):
    """A random model gives nearly one answer. This one's logits are standardised over the texts."""
    tiny.save_fine_tuned(folder, classes, seed, layers=1, **settings)
    logits = torch.tensor(logits_of(folder, TEXTS)).float()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    model.classifier.weight.data /= logits.std(0)[:, None]
    model.classifier.bias.data = (model.classifier.bias.data - logits.mean(0)) / logits.std(0)
    return tiny.save(model, folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return SimpleNamespace(
        three=save_varied(root / "three", CLASSES),
        turned=save_varied(root / "turned", ["good", "bad", "SO SO"], 1),
        two=save_varied(root / "two", ["NEGATIVE", "POSITIVE"], 2),
        unnamed=save_varied(root / "unnamed", ["LABEL_0", "LABEL_1"], 3),
        score=save_varied(root / "score", ["score"], 4, problem_type="regression"),
        logit=save_varied(root / "logit", ["LABEL_0"], 5),
    )


@pytest.fixture
def command(bench, tmp_path):
    def call(*words, status=0):
        finished = bench.call("evaluate", "--output-dir", bench.output_dir, "--out", tmp_path / "out", *words)
        assert finished.status == status, finished.err
        if status != 2:
            finished.found = json.loads((tmp_path / "out" / "evaluation.json").read_text())
            finished.page = (tmp_path / "out" / "evaluation.html").read_text()
        return finished

    return call


@pytest.fixture
def table(tmp_path):
    return lambda labels, texts=TEXTS: tiny.write_csv(tmp_path / "dev.csv", zip(texts, labels, strict=False))


def values(estimates):
    return {name: estimate["value"] for name, estimate in estimates.items()}


def class_metrics(labels, probabilities):
    said, confidence = probabilities.argmax(1), probabilities.max(1)
    bins = np.ceil(10 * confidence)
    gaps = confidence - (said == labels)
    return {
        "accuracy": metrics.accuracy_score(labels, said),
        "macro_f1": metrics.f1_score(labels, said, average="macro"),
        "matthews": metrics.matthews_corrcoef(labels, said),
        "ece": sum(np.mean(bins == at) * abs(gaps[bins == at].mean()) for at in set(bins)),
        "brier": sum(metrics.brier_score_loss(labels == at, of) for at, of in enumerate(probabilities.T)),
    }


@pytest.mark.slow
def test_two_classifiers_are_matched_by_name_and_scored_as_by_scikit_learn(models, command, table):
    file = table([["bad", "SoSo", " GOOD"][label] for label in LABELS])
    found = command(models.three, file, "--against", models.turned).found
    own = special.softmax(logits_of(models.three, TEXTS), 1)
    taught = special.softmax(logits_of(models.turned, TEXTS), 1)[:, [1, 2, 0]]
    expected, teachers = class_metrics(LABELS, own), class_metrics(LABELS, taught)
    assert values(found["model"]["metrics"]) == pytest.approx(expected, abs=1e-4)
    assert values(found["teacher"]["metrics"]) == pytest.approx(teachers, abs=1e-4)
    gains = {name: expected[name] - teachers[name] for name in expected}
    assert values(found["differences"]) == pytest.approx(gains, abs=1e-4)
    said, differs = own.argmax(1), own.argmax(1) != taught.argmax(1)
    assert values(found["agreement"]) == pytest.approx({"agreement": 1 - differs.mean()})

    keys = ("precision", "recall", "f1", "support")
    rates = [[row[key] for row in found["model"]["per_class"]] for key in keys]
    np.testing.assert_allclose(rates, metrics.precision_recall_fscore_support(LABELS, said))
    matrix = np.zeros((3, 3))
    for cell in found["model"]["confusion"]:
        matrix[CLASSES.index(cell["reference"]), CLASSES.index(cell["predicted"])] = cell["rows"]
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(LABELS, said))
    gaps = [
        each["rows"] * abs(each["accuracy"] - each["confidence"]) for each in found["model"]["reliability"]
    ]
    assert sum(gaps) / 90 == pytest.approx(expected["ece"], abs=1e-4)
    furthest = np.argsort(-np.abs(own - taught).sum(1) * differs)[:10]
    rows = [(row["number"], row["texts"]) for row in found["notable_rows"]]
    assert rows == [(row + 2, [TEXTS[row]]) for row in furthest]


def test_scores_of_pairs_are_as_by_scipy(models, command, tmp_path):
    own = logits_of(models.score, TEXTS, TEXTS[::-1])[:, 0]
    taught = logits_of(models.logit, TEXTS, TEXTS[::-1])[:, 0]
    labels = np.round(own + np.random.default_rng(0).normal(size=90), 2)
    rows = zip(TEXTS, TEXTS[::-1], [str(label).replace(".", ",") for label in labels], strict=True)
    file = tiny.write_csv(tmp_path / "pairs.csv", rows, ("sentence1", "sentence2", "score"), delimiter=";")
    found = command(models.score, file, "--against", models.logit, "--max", "rmse=50").found
    expected = {
        "pearson": stats.pearsonr(labels, own).statistic,
        "spearman": stats.spearmanr(labels, own).statistic,
        "mae": metrics.mean_absolute_error(labels, own),
        "rmse": metrics.root_mean_squared_error(labels, own),
    }
    assert values(found["model"]["metrics"]) == pytest.approx(expected, abs=1e-3)
    assert all(each["low"] < each["value"] < each["high"] for each in found["model"]["metrics"].values())
    together = {"agreement": stats.pearsonr(taught, own).statistic, "mean_gap": np.abs(own - taught).mean()}
    assert values(found["agreement"]) == pytest.approx(together, abs=1e-3)


@pytest.mark.parametrize("most", [2000, 500])
def test_intervals_are_paired_and_as_wide_as_scipys_also_from_a_sample(most, monkeypatch):
    monkeypatch.setattr(intervals, "MOST_RESAMPLED", most)
    rng = np.random.default_rng(3)
    labels = rng.normal(size=2000)
    teacher = labels + rng.normal(size=2000)
    own = teacher + rng.normal(size=2000) / 5
    first, second = (intervals.bootstrap(METRICS["mae"], labels, of[:, None]) for of in (own, teacher))
    errors = np.abs(own - labels)
    for found, rows in ((first, errors), (first - second, errors - np.abs(teacher - labels))):
        bounds = stats.bootstrap([rows], np.mean, n_resamples=1000, method="percentile", random_state=rng)
        low, high = bounds.confidence_interval
        assert (found.estimate.low, found.estimate.high) == pytest.approx((low, high), abs=(high - low) / 8)


def test_numbers_are_output_indices_and_a_missed_minimum_fails_after_writing(models, command, table):
    labels, own = LABELS % 2, special.softmax(logits_of(models.two, TEXTS), 1)
    accuracy = metrics.accuracy_score(labels, own.argmax(1))
    done = command(models.two, table(labels), "--min", f"accuracy={accuracy}", "--min", "f1=0.99", status=1)
    assert "0 as 'NEGATIVE', 1 as 'POSITIVE'" in done.out
    assert "f1 is" in done.err
    assert [verdict["passed"] for verdict in done.found["verdicts"]] == [True, False]
    found = values(done.found["model"]["metrics"])
    assert found["f1"] == pytest.approx(metrics.f1_score(labels, own.argmax(1)))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(labels, own[:, 1]), abs=1e-4)
    worst = np.argsort(own[np.arange(90), labels])[:10]
    assert [row["number"] - 2 for row in done.found["notable_rows"]] == worst.tolist()


def test_an_undefined_figure_never_passes(models, command, table):
    done = command(models.score, table([2.5] * 9), "--min", "pearson=-1", status=1)
    assert "pearson is undefined" in done.err


def test_texts_alone_give_agreement_and_no_accuracy(models, command, tmp_path):
    (file := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    done = command(models.two, file, "--against", models.unnamed, "--labels", "positive,negative")
    own, taught = (logits_of(folder, TEXTS).argmax(1) for folder in (models.two, models.unnamed))
    assert values(done.found["agreement"]) == pytest.approx({"agreement": np.mean(own == 1 - taught)})
    assert "accuracy" not in (done.out + done.page + json.dumps(done.found)).lower()
    assert "--against" in command(models.two, file, status=2).err


def test_one_logit_is_log_odds_on_a_file_of_one_class_with_cut_texts(models, command, table):
    done = command(models.logit, table(["yes"] * 90), "--labels", "no,yes", "--max-length", 10)
    logits = logits_of(models.logit, TEXTS, truncation=True, max_length=10)
    assert done.found["model"]["metrics"]["accuracy"]["value"] == pytest.approx(np.mean(logits > 0))
    share = np.mean([len(text.split()) > 8 for text in TEXTS])
    assert f"{100 * share:.3g}% of the rows were cut to 10 tokens" in done.out


def test_many_classes_are_listed_and_texts_stay_texts(command, table, tmp_path):
    classes = [f"<i>[red]{number}" for number in range(300)]
    model = save_varied(tmp_path / "many", classes)
    done = command(model, table(classes, [f"<script>\x1b[2J [bold]{text}" for text in TEXTS]))
    assert "<script> [2J [bold]" in done.out
    assert "\x1b" not in done.out
    assert len(done.out.splitlines()) < 160
    assert "<i>" not in done.page
    assert done.page.count("<script>") == 1
    assert sum(cell["rows"] for cell in done.found["model"]["confusion"]) == 90


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--min accuracy=90", "--min accuracy=0.9 for 90%"),
        ("--min acuracy=0.9", "Did you mean accuracy?"),
        ("--min accuracy=nan", "not a metric with a number"),
        ("--min accuracy", "not a metric with a number"),
        ("--min f1=0.5", "has no f1. Choose from accuracy, macro_f1"),
        ("--min agreement=0.5", "Add --against"),
        ("--min ece=0.1", "Limit it with --max"),
        ("--against {turned} --unlabeled --min accuracy=0.5", "Name a file with labels"),
        ("--against {two}", "Name two models of one task."),
        ("--against {score}", "gives a score"),
        ("--labels a,b", "Give 3 different names"),
        ("--labels a,b,c --label nothing", "no column 'nothing'"),
        ("--labels 1,2,3", "line 2: the label '0'"),
        ("--max-length 131", "Give 5 to 130"),
        ("--sheet first", "--sheet has no effect"),
        ("--decimal ,", "--decimal is for labels that are scores"),
    ],
)
def test_mistakes_are_refused_before_any_weights_load(words, message, models, command, table, monkeypatch):
    monkeypatch.delattr(LoadedClassifier, "load")
    assert (
        message in command(models.three, table(LABELS), *words.format(**vars(models)).split(), status=2).err
    )


def test_an_unknown_label_is_refused_with_its_line(models, command, table):
    assert "line 4: the label '3'" in command(models.three, table([0, 1, 3]), status=2).err
    assert "line 3: the label 'x' is not a number" in command(models.score, table([1, "x"]), status=2).err


def test_models_that_cannot_be_judged_are_refused(models, toys, command, table, tmp_path):
    broken = transformers.AutoModelForSequenceClassification.from_pretrained(models.two)
    broken.classifier.bias.data[0] = torch.nan
    answering = transformers.AutoModelForQuestionAnswering.from_config(tiny.config(layers=1))
    several = {"layers": 1, "problem_type": "regression"}
    for folder, message in {
        toys.student: "saved as BertModel",
        tiny.save(tiny.classifier(layers=1), tmp_path / "fresh"): "fresh random draw",
        tiny.save(answering, tmp_path / "answering"): "marks answers",
        tiny.save_fine_tuned(tmp_path / "several", ["a", "b"], **several): "each is a score",
        tiny.save(broken, tmp_path / "broken"): "not finite",
    }.items():
        assert message in command(folder, table(LABELS % 2), status=2).err


def test_only_an_earlier_evaluation_is_overwritten(models, command, table, tmp_path):
    assert command(models.score, table(LABELS)).found == command(models.score, table(LABELS)).found
    (page := tmp_path / "out" / "evaluation.html").write_text("mine")
    assert "is not an earlier evaluation's" in command(models.score, table(LABELS), status=2).err
    assert "is a file" in command(models.score, table(LABELS), "--out", page / "below", status=2).err
    assert page.read_text() == "mine"


@pytest.mark.slow
def test_a_run_scores_as_it_did_in_training_and_is_never_taken_for_a_folder(
    bench, toys, ready, tmp_path, monkeypatch
):
    run, file = bench.train(*ready, "max_length=8"), toys.data / "glue" / "SST-2" / "dev.tsv"
    start, store = run.result["id"][:5], Store(bench.output_dir)
    monkeypatch.chdir(tmp_path)
    assert bench.call("evaluate", start, file).status == 0
    (path,) = store.root.glob("evaluations/*/evaluation.json")
    found = json.loads(path.read_text())["model"]
    assert found["metrics"]["accuracy"]["value"] == run.result["metrics"]["dev"]["accuracy"]
    assert found["truncated_share"] == run.result["truncated"]["dev"] > 0

    teacher = open_classifier(find_model(str(toys.ready), store, "TEACHER"), 8)
    rows = read_rows(locate_table(str(file), "--dev", ReadOptions()), ColumnHints(), [], store.cache)
    examples = match_labels(rows, teacher.classes)
    student = open_classifier(find_model(str(run.folder / "model"), store, "MODEL"))
    both = evaluate(examples, student, teacher, torch.device("cpu"))
    assert both.model.name == f"run {run.result['id']}"
    assert both.teacher.metrics["accuracy"].value == run.result["teacher_metrics"]["dev"]["accuracy"]

    shutil.copytree(toys.ready, tmp_path / start)
    assert "both a folder here and the start of the run" in bench.call("evaluate", start, file).err
    assert find_model(f"./{start}", store, "MODEL").run is None
    shutil.rmtree(run.folder / "model")
    assert "no longer has its weights" in bench.call("evaluate", run.folder, file).err
