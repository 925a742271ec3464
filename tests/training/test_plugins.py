"""Terms' further keys, and the optimiser, schedule, metrics and callbacks by config, in real launches."""

import csv
import json
import re
import shlex
import sys

import numpy as np
import pytest
import torch

import kdbench
from kdbench.report.stats.bootstrap import Resamples
from kdbench.runs.rungs import Rungs
from tests.support import lists, plugins
from tests.support.launching import ROOT, same_weights
from tests.support.notebooks import Notebook
from tests.support.rigs import changed, rig, snapshot

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("plugins")]

OWN = plugins.__name__
LEARNT = (f"+terms.own._target_={OWN}.Learnt", "+terms.own.weight=0.5")
SGD = "train.optimizer={_target_:torch.optim.SGD,momentum:0.9}"
DOUBT = (f"+train.metrics.doubt._target_={OWN}.doubt", "train.primary_metric=doubt")


@pytest.fixture
def ready(toys):
    return "teacher=ready", f"teacher.checkpoint={toys.ready}", "lr=1e-3"


@pytest.fixture
def seen():
    plugins.SEEN.clear()
    return plugins.SEEN


def test_a_terms_own_option_comes_before_a_key_of_that_name(bench):
    own = (f"+terms.own._target_={OWN}.Namesake", "+terms.own.weight=2")
    keys = ("+terms.own.weight_schedule=[1,2]", "+terms.own.gradient_share=-0.5")
    run = bench.train("method=finetune", *own, *keys, "train.max_steps=1")
    assert run.values("terms/own") == [2.5]
    assert "2*own(" in run.result["objective"]
    assert "terms.own" not in bench.launch("method=finetune", *own, *keys, "dry_run=true").err


def test_a_term_logs_follows_a_schedule_and_is_saved(bench, ready):
    keys = ("+terms.own.weight_schedule={_target_:warmup,end:0.5}", "+terms.own.save_parameters=true")
    run = bench.train(*ready, *LEARNT, *keys, "epochs=2", "log.every=1")
    assert run.values("terms/own/step") == list(range(6))
    assert run.values("terms/own/progress") == pytest.approx([step / 6 for step in range(6)])
    assert run.values("weights/own") == pytest.approx([0, 1 / 6, 1 / 3, 0.5, 0.5, 0.5])
    assert not run.values("terms/own/undefined")
    assert "0.5*warmup(end=0.5)*own" in run.result["objective"]
    for record in (record for record in run.curve if "train/loss" in record):
        others = (record["terms/task"] + record["terms/soft"]) / 2
        assert record["train/loss"] == pytest.approx(others + record["weights/own"] * record["terms/own"])
    assert not run.result["warnings"]
    stored = kdbench.load_run(run.folder)
    assert stored.term_parameters("own").keys() == {"projection.weight", "projection.bias"}
    with pytest.raises(kdbench.UserError, match="has saved no term soft"):
        stored.term_parameters("soft")
    (run.folder / "terms/own.safetensors").write_bytes(b"cut")
    with pytest.raises(kdbench.UserError, match="damaged"):
        stored.term_parameters("own")


@pytest.mark.parametrize("padding", ["mask", "include"])
def test_a_batch_has_the_students_ids(bench, toys, seen, padding):
    step, sampler = rig(
        bench, toys, f"+terms.w._target_={OWN}.Watching", "+terms.w.weight=1", f"padding={padding}"
    )
    step(sampler.at(1))
    ((rows, ids, mask, pad),) = seen
    assert ids.shape == mask.shape
    stored = step.student.inputs.table["ids"].to_pylist()
    assert [own[own != pad].tolist() for own in ids] == [stored[row] for row in rows]


def test_each_parameter_moves_at_its_own_rate(bench, toys):
    keys = ("train.optimizer={_target_:torch.optim.SGD}", "train.layer_decay=0.5", "train.clip=null", "lr=1")
    step, sampler = rig(bench, toys, *LEARNT, "+terms.own.parameter_lr=8", *keys)
    info, model = sampler.at(1), step.student.network.model
    step.accumulate(step.student, step.optimizer, info, "step")
    depth = len(step.student.network.blocks)
    rates = {
        model.classifier.weight: 1,
        model.bert.pooler.dense.weight: 1,
        model.bert.encoder.layer[-1].output.dense.bias: 0.5,
        model.bert.encoder.layer[0].output.dense.weight: 0.5**depth,
        model.bert.embeddings.word_embeddings.weight: 0.5 ** (depth + 1),
        step.objective.term_own.projection.weight: 8,
    }
    expected = {own: own.detach() - rate * info.lr_factor * own.grad for own, rate in rates.items()}
    step.optimizer.step(info.lr, info.lr_factor)
    for parameter, value in expected.items():
        torch.testing.assert_close(parameter.detach(), value, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize(
    ("parts", "frozen"),
    [
        ("[embeddings,1]", r"_embeddings\.|layer\.0\."),
        ("[encoder]", r"embeddings|layer\."),
        ("[head]", "pooler|classifier"),
    ],
)
def test_frozen_parts_stay_and_all_else_moves(bench, toys, parts, frozen):
    step, sampler = rig(bench, toys, f"train.freeze={parts}", "train.weight_decay=0.1")
    before = snapshot(step.student.network)
    step(sampler.at(0))
    assert changed(step.student.network, before) == {name for name in before if not re.search(frozen, name)}


def test_a_measured_weight_is_that_at_the_schedules_top_in_its_own_phase(bench, ready):
    keys = ("+method.phases.first={epochs:1,lr:1e-3}", "+terms.mse={weight:1,phase:first}", "log.every=1")
    shared = (*ready, *keys, "+terms.cosine.gradient_share=0.3", "train.optimizer=null")
    run = bench.train(*shared, f"+terms.cosine.weight_schedule={OWN}.halves")
    weight = run.result["measured_weights"]["cosine"]
    assert weight == bench.train(*shared).result["measured_weights"]["cosine"]
    assert run.values("weights/cosine") == [0, 0, 2 * weight]


@pytest.mark.parametrize(
    "keys",
    [
        (
            "train.optimizer={_target_:torch.optim.Muon}",
            "train.schedule=cosine_with_restarts",
            "train.warmup=0.3",
        ),
        (SGD, "train.schedule={_target_:reduce_lr_on_plateau,patience:0,factor:0.5}", "select=best", *DOUBT),
    ],
)
def test_everything_at_once_resumes_bit_for_bit(bench, ready, monkeypatch, keys):
    words = (
        *(*ready, *LEARNT, *keys, "epochs=3", "log.every=2", "train.score_steps=2"),
        *(
            "+terms.own.weight_schedule=cosine",
            "+terms.own.parameter_lr=1e-2",
            "+terms.own.save_parameters=true",
        ),
        *("train.layer_decay=0.8", "train.gradient_checkpointing=true", "train.freeze=[embeddings]"),
        f"+train.callbacks.mean._target_={OWN}.Average",
    )
    unbroken = bench.elsewhere("unbroken").train(*words)
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "7")
        assert bench.attempt(*words).status == 143
    assert "resuming after step 7" in bench.launch(*words).out
    (resumed,) = bench.students()
    assert same_weights(resumed, unbroken)
    assert resumed.curve == unbroken.curve
    assert resumed.result["file_digests"] == unbroken.result["file_digests"]
    assert len(set(resumed.values("lr"))) > 1
    assert resumed.values("callbacks/mean/started") == [1]


def test_saved_parameters_are_those_of_the_selected_step(bench, ready):
    words = (*ready, *LEARNT, "+terms.own.save_parameters=true", *DOUBT, "train.schedule=constant", "lr=3e-3")
    best = bench.train(*words, "select=best", "epochs=2")
    scores = best.values("dev/doubt")
    assert scores[0] > scores[1]
    shorter = bench.train(*words, "epochs=1")
    assert best.result["file_digests"] == shorter.result["file_digests"]


@pytest.mark.parametrize("method", ["metadistil", "reptile", "theseus"])
def test_the_other_steps_take_an_optimiser_and_a_warm_up(bench, toys, method):
    cut = ("student=from_teacher", "student.checkpoint=null", "student.layers=2")
    keys = (SGD, "train.layer_decay=0.9", "+terms.task.weight_schedule=warmup", "train.warmup=0")
    step, sampler = rig(
        bench, toys, f"method={method}", *cut, *keys, *["replace_p=1"] * (method == "theseus")
    )
    before = snapshot(step.student.network)
    step(sampler.at(0)), step(sampler.at(1))
    assert changed(step.student.network, before)
    assert type(step.optimizer.adamw) is torch.optim.SGD
    assert type(getattr(step, "teacher_optimizer", step.optimizer).adamw) is (
        torch.optim.SGD if method == "theseus" else torch.optim.AdamW
    )


def test_a_callback_sees_each_hook_and_may_stop_freeze_and_change_the_model(bench, ready, seen):
    run = bench.train(*ready, f"+train.callbacks.mine._target_={OWN}.Stopping")
    steps = [("before", 0), ("after", 1), ("before", 1), ("after", 2)]
    assert seen == [("start", 0), *steps, ("score", 2), ("end", 2)]
    assert (run.result["steps"], run.result["planned_steps"]) == (2, 3)
    assert run.values("callbacks/mine/error") == pytest.approx([1 - run.values("dev/accuracy")[0]])
    assert len({tuple(row) for row in run.predictions()["logits"]}) == 1


def test_an_own_metric_scores_the_teacher_and_the_reports_resamples(bench, tmp_path):
    metric = (f"+train.metrics.hits._target_={OWN}.hits", "train.primary_metric=hits")
    of_teacher = (f"teacher.{SGD}", f"+teacher.train.metrics.doubt._target_={OWN}.doubt")
    assert "always" in bench.launch("-m", "method=kd,finetune", "seed=1,2", *metric, *of_teacher).out
    (teacher,), run = bench.teachers(), next(own for own in bench.students() if own.result["method"] == "kd")
    assert list(teacher.result["metrics"]["dev"]) == ["accuracy", "doubt"]
    assert "optimiser: SGD(momentum=0.9)" in (teacher.folder / "run.log").read_text()
    for key in ("metrics", "teacher_metrics"):
        assert run.result[key]["dev"]["hits"] == run.result[key]["dev"]["accuracy"]
    answers = run.predictions()
    known = Resamples("accuracy", np.array(answers["label"])).scores(np.array([answers["prediction"]]))[0]
    assert json.loads((run.folder / "predictions/dev.resampled.json").read_text()) == pytest.approx(known)
    assert bench.call("report", bench.output_dir).status == 0
    with (bench.output_dir / "report/results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "hits"]
    by_row = {row["row"]: row for row in rows}
    assert len(rows) == len(by_row) == 3
    assert by_row["teacher"]["runs"] == teacher.result["id"]
    assert float(by_row["finetune"]["bootstrap_low"]) <= float(by_row["finetune"]["bootstrap_high"])
    assert bench.call("collect", tmp_path / "runs.csv", bench.output_dir).status == 0
    assert bench.call("report", tmp_path / "runs.csv", "--out", tmp_path / "pooled").status == 0
    assert "hits" in (tmp_path / "pooled/results.md").read_text()


def test_an_own_metric_gets_lists_for_tags(bench, tmp_path):
    lists.write_conll(tmp_path / "train.conll", lists.sentences(30))
    table = ("task=table", f"task.train={tmp_path / 'train.conll'}", "method=finetune")
    run = bench.train(*table, f"+train.metrics.whole._target_={OWN}.same_lists", "train.primary_metric=whole")
    answers = run.predictions()
    assert run.result["metrics"]["dev"]["whole"] == plugins.same_lists(
        *map(answers.get, ("label", "prediction", "logits"))
    )
    assert not run.result["warnings"]


def test_a_metric_that_gives_no_number_fails_before_the_first_step(bench, ready):
    finished = bench.attempt(*ready, f"+train.metrics.mine._target_={OWN}.wordy")
    assert "the metric mine gives good" in finished.err
    assert "epoch 1" not in finished.out


def test_a_schedule_of_a_term_that_is_only_logged_gets_a_warning(bench):
    finished = bench.launch("+terms.mse.weight=0", "+terms.mse.weight_schedule=warmup", "dry_run=true")
    assert "the term does not train in any run" in finished.out + finished.err


def test_each_key_is_an_axis_and_defaults_keep_the_id(bench):
    def ids(*words):
        return {
            run.spec.id
            for run in bench.plan("+terms.own.weight=1", f"+terms.own._target_={OWN}.Learnt", *words).students
        }

    axes = [
        "train.optimizer=null,{_target_:torch.optim.AdamW,betas:[0.9,0.98]},{_target_:torch.optim.RAdam}",
        "train.schedule=linear,inverse_sqrt,{_target_:polynomial,power:2}",
        "train.layer_decay=1,0.9",
        "train.gradient_checkpointing=false,true",
        "train.freeze=[],[1]",
        "+train.metrics.m=null,{_target_:sklearn.metrics.balanced_accuracy_score}",
        f"+train.callbacks.c=null,{{_target_:{OWN}.Average}},{{_target_:{OWN}.Average,rate:0.1}}",
        "+terms.own.weight_schedule=null,warmup,{_target_:warmup,end:0.2}",
        "+terms.own.parameter_lr=null,1e-3",
        "teacher.train.layer_decay=1,0.9",
    ]
    plain = ids()
    assert len(set().union(*(found := [ids(axis) for axis in axes]))) == 15
    assert all(plain < own for own in found)
    spelt_out = (
        "train.optimizer={_target_:torch.optim.AdamW,betas:[0.9,0.999]}",
        "train.primary_metric=accuracy",
    )
    assert ids(*spelt_out, "train.schedule={_target_:linear}") == plain
    assert len(ids("+terms.own.weight_schedule=warmup,{_target_:warmup,end:0.1}")) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train.optimizer=sgd", "should have a _target_"),
        ("train.optimizer._target_=torch.optim.LBFGS", "needs a closure"),
        ("train.optimizer._target_=torch.optim.SparseAdam", "does not support dense gradients"),
        ("train.optimizer._target_=torch.nn.Linear", "not a subclass of torch.optim.Optimizer"),
        ("train.optimizer._target_=torch.optim.Sgd", "cannot import"),
        ("train.optimizer={_target_:torch.optim.SGD,momentun:1}", "Did you mean momentum"),
        ("train.optimizer={_target_:torch.optim.SGD,momentum:-1}", "Invalid momentum"),
        ("teacher.train.optimizer={_target_:torch.optim.SGD,lr:1}", "Set teacher.lr instead"),
        ("train.optimizer._target_=torch.optim.Rprop train.weight_decay=0.1", "has no weight decay"),
        ("train.schedule=polynomal", "Did you mean polynomial"),
        ("train.schedule=warmup_stable_decay", "needs the option num_decay_steps"),
        ("+train.schedule.power=2 train.schedule=polynomial", "would be lost"),
        (f"train.schedule={OWN}.staircase train.warmup=0.1", "would not read train.warmup"),
        ("train.schedule={_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:1}", "cycle_momentum=false"),
        ("train.layer_decay=0", "train.layer_decay=0"),
        ("train.freeze=[9]", "names block 9"),
        ("train.freeze=[encoder,head]", "nothing would be learnt"),
        ("train.gradient_checkpointing=true speed.compile=true", "compiled blocks"),
        ("train.gradient_checkpointing=true method=metadistil", "train.gradient_checkpointing"),
        ("train.primary_metric=auc", "neither the task nor train.metrics"),
        (f"+train.metrics.f1._target_={OWN}.hits", "has a metric of that name"),
        (f"+train.metrics.m._target_={OWN}.negative", "the labels and the predictions"),
        (f"+train.metrics.m={{_target_:{OWN}.doubt,scale:high}}", "option scale is 'high'"),
        (f"+train.callbacks.c._target_={OWN}.hits", "not a subclass of kdbench.Callback"),
        (f"+train.callbacks.c._target_={OWN}.Forgetful", "needs both state_dict and load_state_dict"),
        ("+terms.soft.weight_schedule=warmp", "Did you mean warmup"),
        (f"+terms.soft.weight_schedule={OWN}.negative", "at least 0"),
        ("+terms.soft.weight_schedule={_target_:warmup,start:0.5}", "before it starts"),
        ("+terms.soft.weight_schedule={_target_:decay,end:0}", "0 throughout"),
        ("+terms.soft.parameter_lr=1", "has no parameters"),
    ],
)
def test_a_bad_value_is_refused_before_launch(bench, words, message):
    assert message in bench.refusal(*words.split())


CELL = """
    import kdbench, torch

    SCALE = 1.0

    def score(labels, predictions):
        return SCALE * (labels == predictions).mean()

    def ramp(progress):
        return progress

    def flat(optimizer):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5)

    class Plain(torch.optim.SGD):
        pass

    class Note(kdbench.Callback):
        def after_step(self, training):
            training.log("step", training.step)
"""


def test_plugins_of_a_notebook_are_stored_and_the_id_follows_their_code(bench, ready, monkeypatch):
    notebook = Notebook(monkeypatch)
    notebook.run(CELL)
    words = (
        *ready,
        *("+train.metrics.mine._target_=__main__.score", "+terms.soft.weight_schedule=__main__.ramp"),
        *("train.schedule=__main__.flat", "train.optimizer={_target_:__main__.Plain,momentum:0.5}"),
        "+train.callbacks.note._target_=__main__.Note",
    )
    run = bench.train(*words)
    assert (set(run.values("lr")), run.values("callbacks/note/step")) == ({5e-4}, [1, 2.5])
    notebook.run("SCALE = 2.0")
    assert bench.plan(*words).students[0].spec.id != run.result["id"]
    assert bench.plan(*shlex.split(run.result["command"])[2:]).students[0].state == "done"


def test_the_manuals_files_train_and_an_edit_makes_their_runs_stale(bench, ready, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    pages = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("extending.md", "loop.md"))
    for name, content in re.findall(r"`(mine/[\w/.]+)`:\n\n```\w+\n(.*?)```", pages, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    words = (
        *(*ready, "method=projected", "+train.metrics.brier_skill._target_=scores.brier_skill"),
        *("+train.callbacks.average._target_=averaging.MovingAverage", "--config-dir", tmp_path / "mine"),
    )
    assert bench.train(*words).values("terms/projected/cosine")
    with (tmp_path / "mine/scores.py").open("a") as file:
        file.write("EDITED = True\n")
    del sys.modules["scores"]
    finished = bench.launch(*words)
    assert "the source of train.metrics.brier_skill has changed" in finished.out + finished.err
    for name in ("scores", "averaging", "projected"):
        del sys.modules[name]


def test_a_rungs_loss_is_not_reused_once_the_teacher_has_other_weights(bench):
    spec = bench.plan().students[0].spec
    teacher = spec.folder.path.with_name(spec.teacher.run) / "result.json"
    result = dict.fromkeys(["id", "metrics", "primary_metric", "finished", "term_sources"], "") | {
        "format": 1
    }
    for folder in (teacher.parent, spec.folder.path):
        folder.mkdir(parents=True)
    teacher.write_text(json.dumps(result | {"weights_digest": "first"}))
    Rungs(term_sources=spec.term_sources, teacher_weights=spec.teacher_weights(), losses={0.5: 1}).save(
        spec.folder
    )
    assert spec.rungs().losses == {0.5: 1}
    teacher.write_text(json.dumps(result | {"weights_digest": "second"}))
    assert spec.rungs() is None
