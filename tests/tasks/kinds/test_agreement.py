import numpy as np
import pytest

from kdbench.errors import UserError
from kdbench.tasks.kinds.teachers.agreement import check_agreement

NLI = ("yes", "maybe", "no")


def check(predicted, labels, classes, outputs=None):
    check_agreement("model", np.eye(len(classes))[predicted], labels, classes, outputs or range(len(classes)))


def guesses(labels, classes, accuracy):
    """Right on exactly that share of the rows, and else one class further."""
    return np.where(np.arange(len(labels)) < accuracy * len(labels), labels, (labels + 1) % classes)


@pytest.mark.parametrize(
    ("rows", "accuracy", "is_refused"),
    [
        (8, 0, False),
        (24, 0, True),
        (24, 0.25, False),
        (256, 0.3, True),
        (256, 0.4, False),
        (20000, 0.46, False),
    ],
)
def test_a_refusal_needs_both_enough_rows_and_a_wide_gap(rows, accuracy, is_refused):
    labels = np.arange(rows) % 2
    if is_refused:
        with pytest.raises(UserError, match=r"teacher.labels=\[b,a\]"):
            check(guesses(labels, 2, accuracy), labels, ("a", "b"))
    else:
        check(guesses(labels, 2, accuracy), labels, ("a", "b"))


@pytest.mark.parametrize("classes", [2, 3, 77])
def test_guessing_is_not_refused(classes):
    draw = np.random.RandomState(0).randint
    for _ in range(3):
        check(draw(classes, size=200), np.arange(200) % classes, tuple(map(str, range(classes))))


def test_always_naming_the_rare_class_is_no_wrong_order():
    check(np.ones(1000, int), (np.arange(1000) < 50).astype(int), ("a", "b"))


def test_two_swapped_classes_of_three_are_found_though_they_score_as_chance():
    labels = np.arange(90) % 3
    with pytest.raises(UserError, match=r"33% of 90 rows .* 100% .*teacher.labels=\[no,maybe,yes\]"):
        check(2 - labels, labels, NLI)


def test_the_order_that_fits_is_named_by_the_heads_own_outputs():
    # Its outputs were taken for no, yes, maybe. Each row is read as the class after its own.
    labels = np.arange(90) % 3
    with pytest.raises(UserError, match=r"teacher.labels=\[maybe,no,yes\]"):
        check((labels + 1) % 3, labels, NLI, outputs=(1, 2, 0))


def test_scores_that_run_the_other_way_are_refused():
    labels = np.linspace(0, 5, 50)
    check_agreement("model", labels[:, None], labels, None, (0,))
    check_agreement("model", np.zeros((50, 1)), labels, None, (0,))
    with pytest.raises(UserError, match=r"Spearman -1\.00"):
        check_agreement("model", -labels[:, None], labels, None, (0,))
