"""`student.width` and its kin, `train.freeze` and `student.vocabulary`, in real launches."""

import shutil

import pytest
import torch
import transformers
from torch.testing import assert_close

from kdbench import Batch
from kdbench.training import cutting
from tests.support import tiny
from tests.support.launching import same_weights
from tests.support.rigs import changed, rig, set_up, snapshot

NARROW = ("student=narrow", "student.checkpoint=null", "student.width=24")


def test_a_narrow_student_trains_with_any_method_and_loads_in_plain_transformers(bench, ready, monkeypatch):
    calibrations = []
    calibrate = cutting.calibrate
    monkeypatch.setattr(cutting, "calibrate", lambda *given: calibrations.append(given) or calibrate(*given))
    bench.launch(
        "-m", *ready, *NARROW, "student.layers=2", "student.pick=measured", "method=compress,ckd,recommended"
    )
    assert len(calibrations) == 1
    assert len({run.result["model"]["origin"] for run in bench.students()}) == 1
    for run in bench.students():
        config = transformers.AutoModelForSequenceClassification.from_pretrained(run.folder / "model").config
        sizes = (
            config.num_hidden_layers,
            config.hidden_size,
            config.num_attention_heads,
            config.intermediate_size,
        )
        assert sizes == (2, 24, 3, 48)
        assert run.result["model"]["origin"].endswith("fitted to 2 x 24 wide, 3 heads, FFN 48")


def test_the_weights_are_the_same_whether_or_not_the_start_was_stored(bench, ready):
    first = bench.train(*ready, *NARROW, "method=compress")
    other = bench.elsewhere("other")
    shutil.copytree(bench.output_dir / "cache", other.output_dir / "cache")
    assert same_weights(first, other.train(*ready, *NARROW, "method=compress"))


def test_measured_blocks_are_those_that_did_best_in_the_trial(bench, toys, monkeypatch):
    trials, try_out = [], cutting.Cutter.try_out
    monkeypatch.setattr(
        cutting.Cutter, "try_out", lambda *given: trials.append(try_out(*given)) or trials[-1]
    )
    setup = set_up(bench, toys, *NARROW, "student.layers=2", "method=compress")
    assert len({trial.blocks for trial in trials}) > 2
    assert setup.cut.blocks == min(trials, key=lambda trial: trial.error).blocks
    assert setup.objective.terms[0].layers.teacher == (setup.cut.blocks[1] - 1, 4)


def test_kept_states_is_the_relative_error_in_the_students_directions(bench, toys):
    setup = set_up(bench, toys, *NARROW, "method=compress")
    step, sampler = setup.attach(setup.load_student())
    batch = sampler.at(0).batches[0]
    ours, theirs = (
        runner.forward(batch.rows, output_hidden_states=True).features((1, 2, 3, 4))
        for runner in (step.student, setup.teacher.live.runner)
    )
    states, targets = (
        ours.hidden.transpose(1, 2)[ours.mask],
        theirs.hidden.transpose(1, 2)[ours.mask] @ setup.cut.basis,
    )
    expected = ((states - targets).square().sum(-1) / targets.square().sum(-1)).mean()
    _, values = step.objective(step.student, setup.teacher, Batch(batch.rows, batch.labels))
    assert_close(values["kept_states"], expected, rtol=1e-2, atol=0)
    assert not hasattr(step.objective, "projection")


def test_another_terms_projection_starts_as_the_way_back(bench, toys):
    setup = set_up(bench, toys, *NARROW, "method=mse")
    assert_close(setup.objective.projection(torch.eye(24)), setup.cut.basis.T)


def test_frozen_embeddings_stay_as_they_are(bench, toys):
    step, sampler = rig(bench, toys, "train.freeze=[embeddings]", "train.weight_decay=0.1")
    before = snapshot(step.student.network)
    step(sampler.at(0))
    still = before.keys() - changed(step.student.network, before)
    assert {name.split(".")[-2] for name in still if name.endswith("weight")} == {
        "word_embeddings",
        "position_embeddings",
        "token_type_embeddings",
    }


def test_each_key_gives_its_own_run_and_sizes_that_change_nothing_do_not(bench, ready):
    def run_id(*overrides):
        return (
            bench.plan(*ready, "student=from_teacher", "student.checkpoint=null", *overrides)
            .students[0]
            .spec.id
        )

    keys = ["student.width=24", "student.heads=2", "student.ffn=8", "train.freeze=[embeddings]"]
    keys += ["student.width=24 student.fit=false", "student.layers=2", "student.layers=2 student.fit=true"]
    keys += ["student.layers=2 student.pick=measured", ""]
    assert len({run_id(*words.split()) for words in keys}) == len(keys)
    assert (
        run_id("student.width=32", "student.heads=4", "student.ffn=64", "student.vocabulary=9999") == run_id()
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["student.width=24"], "Set student=narrow"),
        (["student.layers=1", "student.pick=measured"], "Set student=narrow"),
        ([*NARROW, "student.width=64"], "has only 32"),
        ([*NARROW, "student.width=18", "student.heads=4"], "Choose from 1, 2, 3."),
        ([*NARROW, "method=theseus"], "narrowed or refitted"),
        ([*NARROW, "method=reptile"], "one architecture"),
        (["method=metadistil", "train.freeze=[embeddings]"], "train.freeze"),
        (["student.vocabulary=3"], "Give at least that"),
    ],
)
def test_what_cannot_be_cut_is_refused_before_launch(bench, ready, overrides, message):
    assert message in bench.refusal(*ready, *overrides)


def test_trimming_takes_over_the_untrimmed_run_and_gives_what_training_again_would(bench, tmp_path):
    words = [*tiny.VOCABULARY, *(f"unseen{number}" for number in range(40))]
    student = tiny.save_encoder(tmp_path / "wordy", layers=1, vocabulary=words, vocab_size=len(words))
    common = ("method=finetune", f"student.checkpoint={student}", "lr=1e-3")
    whole = bench.train(*common)
    finished = bench.launch(*common, "student.vocabulary=30")
    trimmed, afresh = bench.students()[1], bench.elsewhere("afresh").train(*common, "student.vocabulary=30")
    assert f"run {whole.result['id']} has done this training" in finished.out
    assert same_weights(trimmed, afresh)
    assert trimmed.curve == afresh.curve
    assert trimmed.result["parameters"] == whole.result["parameters"] - 32 * (len(words) - 30)
    assert trimmed.predictions() == whole.predictions()  # dev has no word that training lacks
    assert len(transformers.AutoTokenizer.from_pretrained(trimmed.folder / "model")) == 30
