import numpy as np
import pytest
from scipy import stats

from kdbench.report.stats.bootstrap import Resamples, difference_interval
from kdbench.report.stats.intervals import Spread, holm, t_test
from kdbench.tasks.kinds.declarations import KINDS
from kdbench.tasks.metrics import score
from tests.support.reporting import report_of, rows_of
from tests.support.simulated import dev_set


def test_the_interval_and_the_t_test_are_scipys():
    ours, theirs = [0.81, 0.84, 0.8], [0.7, 0.79, 0.75, 0.77]
    assert Spread.from_values(ours).interval == pytest.approx(
        stats.ttest_1samp(ours, 0).confidence_interval()
    )
    assert t_test(Spread.from_values(ours), Spread.from_values(theirs)) == pytest.approx(
        [
            stats.ttest_ind(ours, theirs, equal_var=False, alternative=side).pvalue
            for side in ("greater", "two-sided")
        ]
    )
    assert Spread.from_values([0.8]).interval is None
    assert t_test(Spread.from_values([0.1] * 3), Spread.from_values([0.1] * 2)) == (0.5, 1)


def test_holm_steps_down_and_never_falls():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]).tolist() == [1, 1]


CLASSES = {"accuracy": [3], "macro_f1": [9], "matthews": [2, 4]}
EVERY_METRIC = [
    *((name, classes) for name in KINDS["classification"].metrics for classes in CLASSES.get(name, [2])),
    *((name, 0) for name in KINDS["regression"].metrics),
]


def test_a_metric_without_a_batched_form_is_not_taken_for_another():
    with pytest.raises(ValueError, match="balanced_accuracy has no batched form"):
        Resamples("balanced_accuracy", np.array([0, 1])).scores(np.array([[0, 1]]))


@pytest.mark.parametrize(("metric", "classes"), EVERY_METRIC)
def test_a_resample_scores_as_its_rows_written_out(metric, classes):
    generator = np.random.default_rng(classes)
    labels = generator.integers(classes or 6, size=30)
    noisy = np.where(generator.random(30) < 0.6, labels, generator.integers(classes or 6, size=30))
    predictions = np.array(
        [noisy + (0 if classes else generator.integers(3, size=30) / 2), np.zeros_like(noisy)]
    )
    resamples = Resamples(metric, labels)
    scores = resamples.scores(predictions)
    for draw in range(8):
        rows = np.repeat(np.arange(30), resamples.counts[:, draw].astype(int))
        for seed, own in enumerate(predictions):
            assert scores[seed, draw] == pytest.approx(
                score([metric], labels[rows], own[rows])[metric], abs=1e-5
            )


def test_the_bootstrap_pairs_examples_and_like_seeds():
    shared = np.random.default_rng(0).normal(size=1000) + np.array([[0], [1], [2]])  # by example, and by seed
    assert difference_interval(shared + 0.1, [1, 2, 3], shared, [1, 2, 3]) == pytest.approx((0.1, 0.1))
    low, high = difference_interval(shared + 0.1, [1, 2, 3], shared, [4, 5, 6])
    assert low < -0.5 < 0.5 < high


@pytest.mark.slow
def test_without_a_true_difference_about_one_in_twenty_at_most_is_called(simulated):
    simulated.rows = 200
    for table in range(150):  # each its own table, so that Holm's correction does not help
        for method in ("kd", "other"):
            simulated.seeds(method=method, max_train=table + 1)
    contrasts = report_of(simulated.root).contrasts.values()
    assert len(contrasts) == 150
    assert sum(contrast.verdict != "not supported" for contrast in contrasts) <= 0.05 * 150


def test_a_planted_difference_is_found_and_only_it_is_bold(simulated):
    simulated.rows = 2000
    for method, skill in {"kd": 0.8, "same": 0.8, "up": 1.1, "down": 0.5}.items():
        simulated.seeds(5, method=method, skill=skill)
    report = report_of(simulated.root)
    verdicts = {row["method"]: row["verdict"] for row in rows_of(report, "differences")}
    assert verdicts == {"same": "not supported", "up": "better", "down": "worse"}
    table = next(report.document.tables)
    assert [row[0].text for row in table.rows if row[1].is_bold] == ["up"]
    assert [row[0].text for row in table.rows if "†" in row[1].text] == ["down"]


def test_each_test_can_veto_the_other(simulated):
    labels = dev_set("glue/sst2", 400)[0]

    def wrong_on(count):
        return np.where(np.arange(400) < count, 1 - labels, labels)

    for seed, erratic in enumerate([99, 70, 40]):
        simulated.run("kd", seed=seed, predictions=wrong_on(100))
        simulated.run("one_row", seed=seed, predictions=wrong_on(99))
        simulated.run("erratic", seed=seed, predictions=wrong_on(erratic))
    found = {cell.name: contrast for cell, contrast in report_of(simulated.root).contrasts.items()}
    assert found["one_row"].p_holm < 0.001
    assert found["erratic"].interval[0] > 0
    assert {contrast.verdict for contrast in found.values()} == {"not supported"}


def test_with_one_seed_no_claim_is_made(simulated):
    simulated.run("kd", skill=0)
    simulated.run("ckd", skill=2)
    report = report_of(simulated.root)
    assert [row["verdict"] for row in rows_of(report, "differences")] == ["one seed: no claim"]
    assert "With one seed, no claim can be made." in report.document.sections[0].findings[0]
    assert not any(value.is_bold for table in report.document.tables for row in table.rows for value in row)


def test_each_row_meets_the_most_alike_baseline_or_the_one_that_is_named(simulated):
    runs = {
        (method, lr): simulated.seeds(2, method=method, lr=lr)
        for method in ("kd", "ckd")
        for lr in (0.1, 0.2)
    }
    simulated.sweep()

    def pairs(baseline=None):
        return {
            row["method"]: row["against"]
            for row in rows_of(report_of(simulated.root, baseline), "differences")
        }

    assert pairs() == {"ckd lr=0.1": "kd lr=0.1", "ckd lr=0.2": "kd lr=0.2"}
    assert pairs("ckd lr=0.2") == dict.fromkeys(["kd lr=0.1", "kd lr=0.2", "ckd lr=0.1"], "ckd lr=0.2")
    assert pairs(runs["ckd", 0.2][1][:6]) == pairs("ckd lr=0.2")


def test_a_larger_student_is_not_tested_against_a_smaller_baseline_unless_asked(simulated):
    simulated.seeds(method="kd", skill=0)
    simulated.seeds(method="ckd", skill=2, changes={"parameters": 10**8})
    assert not report_of(simulated.root).contrasts
    assert [contrast.verdict for contrast in report_of(simulated.root, "kd").contrasts.values()] == ["better"]
