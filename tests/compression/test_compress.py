"""`kdbench compress` on a tiny teacher. A model's time is made to follow its weights, so nothing is timed."""

import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from kdbench.compression import choosing, timing
from kdbench.compression.budget import Rates, fit_into, usual_epochs
from kdbench.compression.outcome import Measured, Outcome
from kdbench.compression.targets import Targets
from kdbench.models.transforms.resize import Sizes
from kdbench.sweep.planning import model_checks
from kdbench.training import cutting
from tests.support import tiny

ROWS = tiny.reviews(260)


def block_weights(model):
    return sum(weight.numel() for name, weight in model.named_parameters() if ".layer." in name)


@pytest.fixture
def compress(bench, toys, tmp_path, monkeypatch):
    monkeypatch.setattr(
        timing, "_seconds", lambda model, tokens: 1e-9 * block_weights(model) * len(tokens.input_ids)
    )
    texts, out = tmp_path / "my texts, 2.txt", tmp_path / "out"
    texts.write_text("\n".join(text for text, _ in ROWS))

    def call(*words, teacher=toys.ready, texts=texts, out=out):
        common = ("--out", out, "--output-dir", bench.output_dir, "hardware.threads=1", "hardware.device=cpu")
        return bench.call("compress", teacher, texts, *common, *words)

    def measured(folder=out):
        return json.loads((folder / "kdbench.json").read_text())["compression"]["models"]

    return SimpleNamespace(call=call, out=out, measured=measured)


def load(folder):
    return transformers.AutoModelForSequenceClassification.from_pretrained(folder)


@pytest.mark.slow
def test_it_writes_a_plain_folder_that_meets_the_speed_up_and_scores_as_it_says(
    bench, toys, compress, tmp_path, monkeypatch
):
    rows = [(text, number % 2) for number, (text, _) in enumerate(tiny.reviews(40, seed=1))]
    words = ("--speedup", 4, "--dev", tiny.write_csv(tmp_path / "dev.csv", rows), "epochs=1")
    finished = compress.call(*words)
    assert finished.status == 0, finished.err
    teacher, student = compress.measured()
    assert 4 < block_weights(load(toys.ready)) / block_weights(load(compress.out)) < 6.5
    assert teacher["batch_ms"] / student["batch_ms"] == pytest.approx(
        block_weights(load(toys.ready)) / block_weights(load(compress.out))
    )
    for folder, row in ((toys.ready, teacher), (compress.out, student)):
        answers = transformers.pipeline("text-classification", model=str(folder))([text for text, _ in rows])
        right = [
            answer["label"] == ("negative", "positive")[label]
            for answer, (_, label) in zip(answers, rows, strict=True)
        ]
        assert row["score"] == np.mean(right)
    (run,) = bench.students()
    assert student["agreement"] == run.result["metrics"]["dev"]["agreement"]
    assert "## Beside the teacher" in (compress.out / "README.md").read_text()

    monkeypatch.setattr(cutting, "calibrate", None)  # nothing is chosen or trained again
    assert compress.call(*words).status == 0
    assert compress.call(*words, "--int8", out=tmp_path / "int8").status == 0
    assert [model["name"] for model in compress.measured(tmp_path / "int8")][2:] == [
        "student, ONNX",
        "student, ONNX int8",
    ]
    assert [again.result for again in bench.students()] == [run.result]
    other = compress.call("--speedup", 8)
    assert (other.status, "already holds something else" in other.err) == (2, True)


@pytest.mark.slow
def test_a_size_is_met_with_the_vocabulary_that_was_asked_for(compress, tmp_path):
    words = [*tiny.VOCABULARY, *(f"unseen{number}" for number in range(2000))]
    teacher = tiny.save_fine_tuned(tmp_path / "wordy", ["a", "b"], vocab_size=len(words))
    tiny.save(load(teacher), teacher, words)
    refused = compress.call("--size-mb", 0.06, teacher=teacher)
    assert (refused.status, "or add --vocabulary and --int8" in refused.err) == (2, True)
    assert compress.call("--size-mb", 0.06, "--vocabulary", 40, "epochs=1", teacher=teacher).status == 0
    assert 30_000 < (compress.out / "model.safetensors").stat().st_size <= 60_000
    assert load(compress.out).config.vocab_size == 40
    assert (
        compress.call("--size-mb", 0.1, "--int8", "epochs=1", teacher=teacher, out=tmp_path / "int8").status
        == 0
    )
    assert 60_000 < (tmp_path / "int8" / "onnx" / "model_int8.onnx").stat().st_size <= 100_000


@pytest.mark.slow
def test_a_student_that_loses_too_much_is_followed_by_a_larger_one(bench, compress, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting.Trial, "loss", 0)  # so that the first choice is far too small
    monkeypatch.setattr(
        choosing.ShapeSearch,
        "_candidates",
        lambda search, speedup: search._ladder(1)[:1] if speedup > 30 else search._ladder(4)[-1:],
    )
    teacher = tiny.save_fine_tuned(tmp_path / "scorer", ["score"])
    assert compress.call("--max-loss", 0.05, "epochs=1", "lr=1e-5", teacher=teacher).status == 0
    small, large = (run.result["metrics"]["dev"]["teacher_correlation"] for run in bench.students())
    assert small < 0.95 <= large == compress.measured()[1]["agreement"]


@pytest.mark.slow
def test_minutes_shorten_the_training_and_a_missed_target_fails(bench, compress, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "measure_rates", lambda *_: Rates(teacher=0, student=10))
    teacher = tiny.save_fine_tuned(tmp_path / "scorer", ["score"])
    refused = compress.call("--speedup", 20, "--minutes", 10, teacher=teacher)
    assert (refused.status, "Give --minutes 101 or more" in refused.err) == (2, True)
    finished = compress.call("--speedup", 20, "--minutes", 101, "--max-loss", 1e-6, teacher=teacher)
    assert (finished.status, "over --max-loss" in finished.err) == (1, True)
    (run,) = bench.students()
    assert (run.result["rows"]["train"] in range(198, 202), run.result["selected_epoch"]) == (True, 3)


def test_a_speed_up_that_cannot_be_met_names_one_that_can(bench, compress):
    finished = compress.call("--speedup", 1000)
    assert finished.status == 2
    assert (
        "1 x 8 wide, 1 heads, FFN 32, is 39.2 times as fast on this machine. Give --speedup 36.9 or less"
        in finished.err
    )
    assert not bench.students()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "with --speedup, --size-mb or --max-loss"),
        (["--speedup", "nan"], "give a number above 1"),
        (["--max-loss", 2], "For 2%, give 0.02"),
        (["--speedup", 2, "student.width=8"], "compress chooses by itself"),
        (["--speedup", 2, "hardware=slurm"], "times and trains in this process"),
        (["--speedup", 2, "lr=1e-3,1e-4"], "trains one student"),
        (["--speedup", 2, "--minutes", 5, "epochs=1"], "both say how long to train"),
        (["--speedup", 2, "--sheet", "a"], "--sheet has no effect"),
        (["--speedup", 2, "--vocabulary", 2], "--vocabulary 2: "),
        (["--speedup", 2, "--labels", "a,b,c"], "Give 2 different names"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(compress, monkeypatch, words, message):
    monkeypatch.setattr(choosing.Chooser, "choose", None)
    finished = compress.call(*words)
    assert (finished.status, message in finished.err) == (2, True), finished.err


@pytest.mark.slow
@pytest.mark.parametrize("family", ["albert", "modernbert", "qwen2"])
def test_a_family_is_narrowed_where_it_can_be_and_else_only_loses_layers(
    compress, tmp_path, monkeypatch, family
):
    def cost(model, tokens):
        config = model.config
        return 1e-6 * config.num_hidden_layers * config.hidden_size * config.intermediate_size

    monkeypatch.setattr(timing, "_seconds", cost)
    teacher = tiny.save_fine_tuned(tmp_path / "teacher", ["a", "b"], family=family, layers=3)
    speedup = 1.4 if family == "albert" else 5
    finished = compress.call("--speedup", speedup, "epochs=1", teacher=teacher)
    assert finished.status == 0, finished.err
    student = load(compress.out)
    assert cost(load(teacher), None) >= speedup * cost(student, None)
    says_so = "will have fewer layers, and the teacher's width" in finished.out + finished.err
    assert (
        says_so
        == (family == "albert")
        == (student.config.hidden_size * student.config.intermediate_size == 32 * 64)
    )


def test_bad_files_and_teachers_are_refused_before_any_work(compress, toys, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing.Chooser, "choose", None)
    few = tiny.write_csv(tmp_path / "few.csv", ROWS[:199])
    ernie = tiny.save_fine_tuned(tmp_path / "ernie", ["a", "b"], family="ernie")
    cases = {
        "has 199 texts": ((), {"texts": few}),
        "which cannot be cut": ((), {"teacher": ernie}),
        "no trained head": ((), {"teacher": toys.teacher}),
        "already holds something else": ((), {"out": ernie}),
        "would hold the store": ((), {"out": tmp_path}),
        "cannot write to": ((), {"out": few / "below"}),
        "'blame' in the column 'label' is none of the model's classes": (("--dev", few), {}),
    }
    for message, (words, changes) in cases.items():
        finished = compress.call("--speedup", 2, *words, **changes)
        assert (finished.status, message in finished.err) == (2, True), finished.err
    assert not compress.out.exists()


def test_the_chosen_length_keeps_to_the_time_and_uses_most_of_it():
    for seconds, teacher, student, texts in torch.rand(
        200, 4, generator=torch.Generator().manual_seed(0)
    ).tolist():
        rates, texts, seconds = Rates(teacher / 50, student / 100), 200 + int(1e5 * texts), 3000 * seconds
        if fitted := fit_into(seconds, rates, texts):
            assert rates.seconds(*fitted) <= seconds * (1 + 1e-6)
            assert fitted[1] == usual_epochs(fitted[0]) or rates.seconds(fitted[0], fitted[1] + 1) > seconds
            assert fitted[0] == texts or rates.seconds(fitted[0] + 1, 3) > seconds
        else:
            assert rates.seconds(100, 3) > seconds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "head"), [("roberta", "sigmoid"), ("gpt2", "classes"), ("mobilebert", "classes")]
)
def test_pairs_go_through_other_families_with_the_real_clock(bench, tmp_path, family, head):
    settings = {"problem_type": "multi_label_classification"} if head == "sigmoid" else {}
    classes = ["related"] if head == "sigmoid" else ["a", "b", "c"]
    teacher = tiny.save_fine_tuned(tmp_path / "teacher", classes, family=family, **settings)
    rows = [
        (first, second, number % 2)
        for number, ((first, _), (second, _)) in enumerate(zip(ROWS, ROWS[::-1], strict=True))
    ]
    file, out = tiny.write_csv(tmp_path / "pairs.csv", rows, ["query", "text", "label"]), tmp_path / "out"
    store = ("--output-dir", bench.output_dir)
    words = (
        "--text",
        "query",
        "--text-pair",
        "text",
        "--dev",
        file,
        "--size-mb",
        0.05,
        "epochs=1",
        "hardware.device=cpu",
    )
    finished = bench.call("compress", teacher, file, "--out", out, *store, *words)
    assert finished.status == 0, finished.err
    assert "TEXTS has 234 of the 260 texts of --dev" in finished.err
    assert (out / "model.safetensors").stat().st_size <= 50_000
    assert (
        bench.call("evaluate", out, file, "--against", teacher, "--out", tmp_path / "scores", *store).status
        == 0
    )
    scored = json.loads((tmp_path / "scores" / "evaluation.json").read_text())
    measured = json.loads((out / "kdbench.json").read_text())["compression"]["models"]
    assert [row["score"] for row in measured] == [
        scored[side]["metrics"]["accuracy"]["value"] for side in ("teacher", "model")
    ]


def test_a_choice_that_only_drops_blocks_is_still_refitted_and_a_slow_moment_is_corrected(
    bench, compress, monkeypatch
):
    seconds, turns = timing._seconds, count()
    # The teacher's first timing, of two rounds, meets a machine that is three times as slow.
    monkeypatch.setattr(timing, "_seconds", lambda *given: seconds(*given) * (3 if next(turns) < 2 else 1))
    monkeypatch.setattr(
        choosing.ShapeSearch, "_ladder", lambda _, depth: [Sizes(layers=depth, width=32, heads=4, ffn=64)]
    )
    finished = compress.call("--speedup", 1.9, "epochs=1")
    assert finished.status == 0, finished.err
    assert bench.students()[0].result["model"]["origin"].endswith("fitted to 2 x 32 wide, 4 heads, FFN 64")


def test_a_student_that_is_too_slow_or_too_large_is_said_to_be():
    models = [
        Measured(name="", score=None, agreement=1, batch_ms=ms, single_ms=1, megabytes=ms) for ms in (9, 1)
    ]
    outcome = Outcome(models, None, "agreement", [])
    assert outcome.misses(Targets(speedup=9, size_mb=1)) == []
    slow, large = outcome.misses(Targets(speedup=10, size_mb=0.9))
    assert ("9.00 times as fast, short of --speedup 10" in slow, "over --size-mb 0.9" in large) == (
        True,
        True,
    )


@pytest.mark.slow
def test_a_warning_of_the_checks_before_choosing_is_not_repeated_by_the_launch(compress, monkeypatch):
    checks = []
    monkeypatch.setattr(model_checks, "check_ready_teacher", lambda *_: checks.append(1) or ["A doubt."])
    finished = compress.call("--speedup", 4, "train.max_steps=1")
    assert (len(checks), finished.err.count("Warning: A doubt.")) == (2, 1)
