"""What a user's plugins and frozen parts are told when they cannot work as meant."""

import pytest

from kdbench.terms.plugins import checked_options
from tests.support import plugins

pytestmark = pytest.mark.xdist_group("plugins")

OWN = plugins.__name__


def test_hydras_partial_changes_nothing(bench):
    axis = "train.optimizer={_target_:torch.optim.SGD},{_target_:torch.optim.SGD,_partial_:true}"
    assert len(bench.plan(axis).students) == 1
    assert "Leave _partial_ out" in bench.refusal(
        "train.optimizer={_target_:torch.optim.SGD,_partial_:false}"
    )


def test_an_option_with_a_target_is_refused(bench):
    section = "{_target_:sklearn.metrics.f1_score,labels:{_target_:numpy.arange}}"
    assert "options are plain values" in bench.refusal(f"+train.metrics.mine={section}")


def test_a_plugin_cannot_change_the_options_that_its_id_is_made_of():
    section = {"_target_": "mine.unfreezing", "steps": [1, 2]}
    checked_options(lambda steps: None, section)["steps"].pop()
    assert section["steps"] == [1, 2]


def test_a_metric_that_raises_is_named(bench, ready):
    finished = bench.attempt(*ready, "+train.metrics.mine={_target_:sklearn.metrics.f1_score,pos_label:7}")
    assert "the metric mine raises ValueError" in finished.err
    assert "sklearn" in next(bench.output_dir.glob("runs/*/run.log")).read_text()


def test_terms_on_a_frozen_encoder_get_a_warning(bench):
    def warnings(*words):
        return bench.launch("+terms.mse.weight=1", *words, "dry_run=true").err

    assert "cannot train it: mse." in warnings("train.freeze=[encoder]")
    assert "cannot train" not in warnings("train.freeze=[1]")


def test_a_stage_with_one_point_says_that_it_does_not_search(bench):
    finished = bench.launch("sweep=teacher_assistant", "assistant_layers=2", "lr=1e-3", "dry_run=true")
    assert "Stage search, with nothing to search" in finished.out


@pytest.mark.slow
def test_a_report_draws_logged_values_apart_and_names_columns_by_their_metric(bench, ready):
    own = (f"+terms.own._target_={OWN}.Learnt", "+terms.own.weight=1", "keep=none")
    bench.train(*ready, *own, f"+train.callbacks.mean._target_={OWN}.Average")
    bench.train(*ready, f"+train.metrics.hits._target_={OWN}.hits", "train.primary_metric=hits", "keep=none")
    assert bench.call("report", bench.output_dir).status == 0
    page = (bench.output_dir / "report/results.md").read_text()
    assert "glue/sst2 (accuracy)" in page
    assert r"| glue/sst2 (hits) \[incomplete train, dev\] |" in page
    assert "the logged value own/step in training" in page
    assert "the logged value mean/first in training" in page
    (terms,) = (bench.output_dir / "report/figures").glob("curve-*accuracy*-kd.svg")
    assert "own/step" not in terms.read_text()
