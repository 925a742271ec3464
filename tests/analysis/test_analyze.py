"""The diagnostics, against literal versions on stock transformers models."""

import json
import shutil
from itertools import product
from statistics import fmean

import pytest
import torch
import transformers
from torch.nn import functional

from kdbench.analysis.cost import linear_flops
from kdbench.models.feature_model import FeatureModel
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.kinds.catalog import kind_of
from tests.support import tiny
from tests.support.reporting import report_of, rows_of

pytestmark = pytest.mark.slow

DIFFERENCES = [f"{kind}_{relation}" for kind in ("intra", "inter") for relation in ("euclidean", "cosine")]

TITLE = "glue/sst2 [incomplete train, dev]"  # the toy data have few rows


@pytest.fixture
def analyze(bench, monkeypatch):
    """Gives the stored numbers. It draws no figures, which one test does."""
    monkeypatch.setattr(
        "kdbench.report.writing._write_figures",
        lambda document, *_: dict.fromkeys((own.name for own in document.figures), b""),
    )
    monkeypatch.setattr("kdbench.analysis.examine.BATCH_SIZE", 8)

    def call(*arguments):
        finished = bench.call("analyze", *arguments, "--output-dir", bench.output_dir, "--device", "cpu")
        assert finished.status == 0, finished.err
        return json.loads((bench.output_dir / "analysis" / "analysis.json").read_text())

    return call


def states(folder, texts):
    """Each text alone: a list of [layers, tokens, width], in fp64."""
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    with torch.no_grad():
        outputs = (model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True) for text in texts)
        return [torch.cat(output.hidden_states).double() for output in outputs]


def flattened(examples, layer):
    return torch.stack(
        [functional.pad(own[layer], (0, 0, 0, 32 - own.shape[1])).flatten() for own in examples]
    )


def literal_cka(x, y):
    centring = torch.eye(len(x)).double() - 1 / len(x)

    def hsic(a, b):
        return torch.trace(a @ a.T @ centring @ b @ b.T @ centring)

    return float(hsic(x, y) / (hsic(x, x) * hsic(y, y)).sqrt())


def literal_difference(ours, theirs, relation):
    psi = {"euclidean": torch.dist, "cosine": lambda a, b: a @ b / a.norm() / b.norm()}[relation]
    pairs = product(range(len(ours)), repeat=2)
    return fmean(abs(float(psi(theirs[i], theirs[j]) - psi(ours[i], ours[j]))) for i, j in pairs)


def literal_similarity(points, labels):
    return fmean(
        fmean(
            float(torch.cosine_similarity(a, b, 0))
            for b, other in zip(points, labels, strict=True)
            if other == own
        )
        for a, own in zip(points, labels, strict=True)
    )


def test_the_diagnostics_agree_with_literal_versions(bench, toys, analyze):
    run = bench.train("method=kd", f"student.checkpoint={toys.narrow}")
    (found,) = analyze(run.result["id"], "--example", 5, "--top", 3)
    insides, stored = found["insides"], run.predictions()
    texts = [line.split("\t")[0] for line in (toys.data / "glue/SST-2/dev.tsv").read_text().splitlines()[1:]]
    ours, theirs = (states(own.folder / "model", texts) for own in (run, *bench.teachers()))
    batches = [slice(start, start + 8) for start in (0, 8, 16)]

    agreement = fmean(a == b for a, b in zip(stored["prediction"], stored["teacher_prediction"], strict=True))
    assert found["restoration"]["agreement"] == pytest.approx(agreement)
    gaps = (torch.tensor(stored["logits"]).softmax(1) - torch.tensor(stored["teacher_logits"]).softmax(1))[
        :, 0
    ]
    rows = gaps.abs().topk(3).indices.tolist()
    assert [(own["row"], own["texts"]) for own in found["disagreements"]] == [
        (row, [texts[row]]) for row in rows
    ]

    for (i, first), (j, second) in product(enumerate(batches), repeat=2):
        expected = literal_cka(flattened(theirs[first], -2), flattened(ours[second], -2))
        assert insides["batch_cka"][i][j] == pytest.approx(expected, abs=1e-4)
    means = [torch.stack([own.mean(1) for own in side], 1) for side in (ours, theirs)]
    for i, j in product(range(3), range(5)):
        assert insides["layer_cka"][i][j] == pytest.approx(literal_cka(means[0][i], means[1][j]), abs=1e-4)

    for relation in ("euclidean", "cosine"):
        intra = fmean(literal_difference(a[-2], b[-2], relation) for a, b in zip(ours, theirs, strict=True))
        inter = fmean(
            literal_difference(flattened(ours[own], -2), flattened(theirs[own], -2), relation)
            for own in batches
        )
        assert insides["relation_difference"][f"intra_{relation}"] == pytest.approx(intra, rel=1e-3)
        assert insides["relation_difference"][f"inter_{relation}"] == pytest.approx(inter, rel=1e-3)

    for side, own in (("student", ours), ("teacher", theirs)):
        for name, points in (
            ("all tokens", flattened(own, -1)),
            ("first token", [one[-1, 0] for one in own]),
        ):
            expected = fmean(literal_similarity(points[batch], stored["label"][batch]) for batch in batches)
            assert insides["intra_class_similarity"][side][name] == pytest.approx(expected, abs=1e-5)
        tokens, maps = own[5][-1], insides["token_maps"][side]
        assert maps["tokens"] == ["[CLS]", *texts[5].split(), "[SEP]"]
        layer = functional.layer_norm(tokens, tokens.shape[1:], eps=0)
        forms = {
            "none": tokens,
            "l2": functional.normalize(tokens),
            "layer": layer,
            "softmax": tokens.softmax(1),
        }
        for name, form in forms.items():
            torch.testing.assert_close(
                torch.tensor(maps["by_normalization"][name]).double(), form @ form.T, atol=1e-3, rtol=1e-4
            )
    assert insides["cost"]["student"]["parameters"] == run.result["parameters"]
    assert found["time_against_kd"] == 1


@pytest.mark.parametrize("task", ["glue/mnli", "glue/stsb", "squad"])
def test_a_teacher_against_itself_gives_the_known_values(bench, analyze, task):
    bench.launch("method=kd", f"task={task}", "max_length=128")
    (found,) = analyze(bench.teachers()[0].folder)
    insides = found["insides"]
    assert list(found["restoration"].values()) == pytest.approx([1] * len(found["restoration"]))
    assert found["disagreements"] == []
    for matrix in (insides["batch_cka"], insides["layer_cka"]):
        assert torch.tensor(matrix).diagonal().tolist() == pytest.approx([1] * len(matrix))
    assert insides["relation_difference"] == dict.fromkeys(DIFFERENCES, 0)
    assert 0 < insides["noise_cka"] < 0.99
    assert insides["token_maps"]["student"] == insides["token_maps"]["teacher"]


def test_the_restoration_rate_takes_the_teacher_for_the_truth():
    def rates(classes, student, teacher):
        kind = kind_of(TaskConfig.model_construct(labels=classes))
        return list(kind.restoration(student, teacher).values())

    assert rates("ab", [1, 1, 1, 1, 0], [1, 0, 0, 0, 1]) == pytest.approx([1 / 5, 1 / 4, 1 / 2, 1 / 3])
    assert rates("abc", [0, 1, 2, 2], [0, 1, 1, 2]) == pytest.approx([3 / 4, 5 / 6, 5 / 6, 7 / 9])
    assert rates(None, [1, 2, 3], [2, 1, 3]) == pytest.approx([0.5])


def test_flops_are_counted_as_in_ckds_table():
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(num_hidden_layers=6, vocab_size=9)
    )
    assert linear_flops(FeatureModel(model, pack=False)) == pytest.approx(10878e6, rel=1e-3)


def test_students_stand_side_by_side_in_the_analysis_and_then_in_the_report(bench, ready):
    bench.launch("-m", "method=finetune,kd", *ready)
    finished = bench.call("analyze", *(run.folder for run in bench.students()))
    assert finished.status == 0, finished.err
    figures = {path.name for path in bench.output_dir.glob("analysis/figures/*.pdf")}
    kinds = ("cka-batches", "cka-layers", "tokens")
    assert {f"{kind}-glue-sst2-{method}.pdf" for kind in kinds for method in ("finetune", "kd")} <= figures

    report = report_of(bench.output_dir)
    for table in ("restoration", "structure", "cost", "ranks-dev"):
        assert {row["method"] for row in rows_of(report, table)} == {"finetune", "kd"}
    assert sum(float(row[TITLE]) for row in rows_of(report, "ranks-dev")) == 3
    assert "latency-glue-sst2" in {figure.name for figure in report.document.figures}


def test_with_another_tokenizer_all_but_the_relations_of_tokens_are_found(bench, ready, analyze, tmp_path):
    vocabulary = [*tiny.SPECIAL, *reversed(tiny.VOCABULARY[len(tiny.SPECIAL) :])]
    student = tiny.save_encoder(tmp_path / "other", "distilbert", vocabulary=vocabulary, layers=1)
    (found,) = analyze(bench.train("method=kd", f"student.checkpoint={student}", *ready).folder)
    assert list(found["insides"]["relation_difference"]) == ["inter_euclidean", "inter_cosine"]


def test_without_the_right_weights_only_predictions_are_analysed(bench, analyze):
    run, bare = bench.train("method=kd"), bench.train("method=kd", "seed=1", "keep=none")
    whole, partial = analyze(run.folder, bare.folder)
    assert (bool(whole["insides"]), partial["insides"], bool(partial["restoration"])) == (True, None, True)
    shutil.copytree(run.folder / "model", bench.teachers()[0].folder / "model", dirs_exist_ok=True)
    assert analyze(run.folder)[0]["insides"] is None


def test_what_cannot_be_analysed_is_refused_with_its_cause(bench):
    alone, other = bench.train("method=finetune"), bench.train("method=finetune", "task=glue/mrpc")
    for arguments, message in [
        ([alone.folder], "Name one with --teacher"),
        ([alone.folder, "--teacher", other.folder], "different dev rows"),
        ([alone.folder, "--teacher", alone.folder, "--example", 999], "not among the dev rows"),
        (["f" * 17], "is no folder, and no run"),
    ]:
        finished = bench.call("analyze", *arguments)
        assert (finished.status, message in finished.err) == (2, True), finished.err


def test_terms_of_weight_0_log_relation_differences_and_change_no_step(bench, ready):
    watching = [f"+terms.rd_{name}.weight=0" for name in DIFFERENCES]
    plain, watched = bench.train("method=kd", *ready), bench.train("method=kd", *ready, *watching)
    assert plain.result["weights_digest"] == watched.result["weights_digest"]
    bench.launch("method=mse", *ready, *watching)
    report = report_of(bench.output_dir)
    (logged,) = (row for row in rows_of(report, "differences-logged") if row["method"].startswith("kd"))
    assert float(logged["RD inter cosine"]) == pytest.approx(
        fmean(watched.values("terms/rd_inter_cosine")[-5:]), rel=5e-3
    )
    assert sum(float(row[TITLE]) for row in rows_of(report, "ranks-logged")) == 3
    assert "curve-glue-sst2-terms-rd-intra-euclidean" in {figure.name for figure in report.document.figures}
