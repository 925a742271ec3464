import pytest
import torch

from kdbench import Needs, Term
from kdbench.report.results.records import read_store
from kdbench.report.writing import Report
from kdbench.runs.store import Store
from kdbench.training.loop.gradient_shares import last_shares
from kdbench.training.loop.step import Step
from tests.support.launching import same_weights
from tests.support.probes import adding
from tests.support.reporting import rows_of

SHORT = ("lr=1e-3", "max_eval=4")  # 3 steps an epoch


class Twice(Term):
    """Twice the task loss, so its gradient is known. It has none in its first `silent` calls."""

    needs = Needs(teacher=False)

    def __init__(self, silent: int = 0):
        super().__init__()
        self.silent = silent
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, student, summary, batch):
        self.calls += 1
        return (
            2 * (self.calls > self.silent) * torch.nn.functional.cross_entropy(student.logits, batch.labels)
        )


TWICE = ("method=finetune", *SHORT, f"+terms.twice._target_={__name__}.Twice")


@pytest.mark.parametrize(
    ("overrides", "weight"),
    [
        ("terms.task.weight=0.5", 0.075),
        ("terms.task.weight=0", 0.15),  # the share is then of the task loss at weight 1
        ("hardware.precision=fp16 max_train=16", 0.15),
    ],
)
def test_a_weight_is_measured_to_give_its_share(bench, overrides, weight):
    result = bench.train(*TWICE, "+terms.twice.gradient_share=0.3", *overrides.split()).result
    assert result["measured_weights"] == {"twice": pytest.approx(weight, rel=0.01)}
    assert f"{result['measured_weights']['twice']:g}*twice" in result["objective"]


def test_a_term_without_a_gradient_at_first_is_measured_later(bench):
    late = (*TWICE, "+terms.twice.gradient_share=0.3", "+terms.twice.silent=8")
    assert bench.train(*late, "epochs=4").result["measured_weights"] == {"twice": 0.15}
    never = bench.train(*late).result
    assert "measured_weights" not in never
    assert "the weight of twice stayed at 1" in never["warnings"][0]
    stopped = bench.train(*late, "lr=1e-9", "epochs=4", "train.score_steps=1", "train.patience=1").result
    assert stopped["steps"] == 2
    assert "the weight of twice stayed at 1" in stopped["warnings"][0]


def test_shares_are_logged_twice_and_a_drowning_term_gets_a_warning(bench):
    run = bench.train(*TWICE, "+terms.twice.weight=49.5", "epochs=8")
    assert [record["step"] for record in run.curve if last_shares([record])] == [1, 20]
    assert run.result["gradient_shares"] == pytest.approx({"twice": 0.99, "task": 0.01}, rel=1e-3)
    (warning,) = run.result["warnings"]
    assert warning.startswith("twice gives 99.0% of the gradient at step 1,")


@pytest.mark.slow
def test_logging_the_shares_changes_no_run(bench, ready):
    run = (*ready, *SHORT, "method=ckd", *adding("Projected"), *TWICE[3:], "+terms.twice.weight=1")
    run = (*run, "+terms.twice.silent=1", "train.accumulation=2")
    logged, plain = bench.train(*run), bench.elsewhere("plain").train(*run, "log.gradient_shares=false")
    assert sum(logged.result["gradient_shares"].values()) == pytest.approx(1)
    assert "gradient_shares" not in plain.result
    assert logged.result["id"] == plain.result["id"]
    assert same_weights(logged, plain)


@pytest.mark.slow
def test_a_method_is_balanced_in_its_phases_and_resumes_with_its_weights(bench, ready, monkeypatch):
    run = (*ready, *SHORT, "method=tinybert", "intermediate_epochs=1", "checkpoint.every_steps=1")
    unbroken = bench.elsewhere("unbroken").train(*run, "method.gradient_share=0.5")
    assert unbroken.result["asked_shares"] == {"attention_mse": 0.25, "mse": 0.25}
    call = Step.__call__
    with monkeypatch.context() as patch:
        patch.setattr(
            Step, "__call__", lambda step, info, **how: call(step, info, **how) if info.step < 2 else 1 / 0
        )
        assert bench.attempt(*run, "method.gradient_share=0.5").status == 1
    resumed = bench.train(*run, "method.gradient_share=0.5")
    assert "resuming after step 2" in (resumed.folder / "run.log").read_text()
    assert resumed.curve == unbroken.curve
    weights = resumed.result["measured_weights"]
    by_hand = bench.train(*run, *(f"terms.{name}.weight={weight}" for name, weight in weights.items()))
    assert same_weights(resumed, unbroken)
    assert same_weights(resumed, by_hand)
    report = Report.from_runs(read_store(Store(bench.output_dir)))
    shown = {f"{weight:g}" for weight in weights.values()}
    assert shown <= {row["measured weight"] for row in rows_of(report, "gradients")}
    latex = (report.write(bench.output_dir / "report").parent / "tables/gradients.tex").read_text()
    assert all(weight in latex for weight in shown)


def test_a_methods_share_is_divided_by_the_weights_and_leaves_other_methods_alone(bench, ready):
    def spec(*overrides):
        return bench.plan(*ready, *overrides).students[0].spec

    ckd = ("method=ckd", "method.gradient_share=0.8", "lambda_wr=3")
    shares = {name: term.gradient_share for name, term in spec(*ckd).terms.items() if term.gradient_share}
    assert shares == {"word_pair": 0.1, "word_angle": 0.3, "layer_pair": 0.1, "layer_angle": 0.3}
    assert spec(*ckd).id == spec(*ckd, "lambda_ckd=7").id != spec("method=ckd", "lambda_wr=3").id
    assert spec("method=kd", "method.gradient_share=0.8").id == spec("method=kd").id
    idle = bench.launch(*ready, "method=kd", "method.gradient_share=0.8", "dry_run=true")
    assert "method.gradient_share will have no effect" in idle.err
    assert "Give it a weight instead" in bench.refusal(*ready, "+terms.task.gradient_share=1")
