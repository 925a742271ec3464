import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from kdbench.tasks import metrics as own_metrics
from kdbench.tasks.kinds.catalog import kind_of
from tests.support.tasks import glue

ACCURACY = {"accuracy": metrics.accuracy_score}
OFFICIAL = {
    "cola": {"matthews": metrics.matthews_corrcoef},
    "mrpc": {"f1": metrics.f1_score, **ACCURACY},
    "qqp": {"f1": metrics.f1_score, **ACCURACY},
    **dict.fromkeys(["sst2", "mnli", "qnli", "rte", "wnli"], ACCURACY),
}


def score(task, labels, logits):
    return own_metrics.score(task.metrics, labels, kind_of(task).decode(logits))


@pytest.mark.parametrize("name", OFFICIAL)
def test_classification_agrees_with_scikit_learn(name):
    task, rng = glue(name).task, np.random.default_rng(0)
    labels, logits = rng.integers(len(task.labels), size=99), rng.normal(size=(99, len(task.labels)))
    expected = {metric: function(labels, logits.argmax(1)) for metric, function in OFFICIAL[name].items()}
    assert score(task, labels.astype(np.float32), logits) == pytest.approx(expected)


def test_regression_agrees_with_scipy():
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=99).astype(np.float64)
    predicted = labels + rng.normal(size=99)
    expected = {
        "pearson": stats.pearsonr(labels, predicted)[0],
        "spearman": stats.spearmanr(labels, predicted)[0],
    }
    assert score(glue("stsb").task, labels, predicted[:, None]) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "outputs"), [("stsb", 1), ("cola", 2)])
def test_constant_predictions_have_no_correlation(name, outputs):
    assert set(score(glue(name).task, np.array([0.0, 1, 1]), np.ones((3, outputs))).values()) == {0}
