"""Labels that can be read, but are not what the user meant."""

import json
import shlex

import pytest

from kdbench.errors import UserError
from kdbench.tasks.config import DataSpec
from kdbench.tasks.data import load_task
from tests.support.tiny import write_csv

CLASSES = ["neg", "pos"] * 15
SCORES = [f"{n / 8 + 0.01:.3f}" for n in range(30)]


@pytest.fixture
def labelled(read, tmp_path):
    def labelled(cells, closing=(), **keys):
        rows = [(f"some text {'x' * n}", label) for n, label in enumerate(cells)]
        return read(write_csv(tmp_path / "a.csv", [*rows, *closing]), **keys)

    return labelled


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (CLASSES, "-1"),
        (["0", "1"] * 15, "-1"),
        (["0.0", "1.0"] * 15, "-1.0"),
        (["0", "1"] * 15, "-100"),
        (CLASSES, "-"),
        (CLASSES, "N/A"),
        (SCORES, "-1"),
        (["-0.5", *SCORES], "-999"),
    ],
)
def test_a_placeholder_for_no_label_is_warned_of(labelled, usual, odd):
    (warning,) = set(labelled([odd, *usual, odd]).warnings)
    assert odd.removesuffix(".0") in warning
    assert "(2 rows, from line 2) may stand for no label" in warning


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("neg", "neg."),
        ("neg", "'neg'"),
        ("neg", "neg\u200b"),
        ("neg", "nge"),
        ("not ok", "not_ok"),
        ("négatif", "negatif"),
        ("negative", "negatve"),
        ("negative", "neg"),
        ("refund", "refunds"),
        ("1", "01"),
    ],
)
def test_classes_that_look_alike_stay_apart_with_a_warning(labelled, usual, odd):
    found = labelled([odd, *[usual, "other"] * 15])
    assert set(found.task.labels) == {usual, odd, "other"}
    assert f"{odd!r} (1 row, from line 2) and {usual!r}" in found.warnings[0]
    assert not labelled([odd, *[usual, "other"] * 15], labels=found.task.labels).warnings


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "1"] * 5,
        ["-2", "-1", "0", "1"],
        ["-1", "-0.5", "0.25"],
        ["C", "C++", "C#"],
        ["A-", "A", "A+"],
        ["LABEL_1"] * 9 + ["LABEL_2", "LABEL_12"],
        ["approval"] * 9 + ["disapproval", "not_approval"],
        ["Food, drink", "Travel", "Arts, crafts & sewing"],
        ["Salem, OR", "Portland, OR", "Portland, ME"],
        ["card_arrival", "card_lost", "lost_card", "arrival"],
        ["very good", "good", "bad", "very bad"],
        ["(0, 5]", "(5, 10]"],
        ["['Food, drink']", "['Travel']"],
        ["1", "1,5", "2", "4,5", "5"],
        ["1", "2", "3", "1,2", "2,3", "3,3"],
    ],
)
def test_sound_labels_get_no_warning(labelled, labels):
    found = labelled(labels * 2)
    assert len(found.rows) == 2 * len(labels)
    assert found.warnings == []


@pytest.mark.parametrize(
    "labels",
    [
        *(
            [mark.join(own) for own in (["ab"], ["cd"], ["ef"], ["ab", "cd"], ["ab", "ef"], ["cd", "ef"])]
            for mark in (",", ", ", ";", "|", "\n", " ", "/", " + ", " and ")
        ),
        ["ab,cd", "ab,ef", "cd,ef"],
        ["['ab']", "['ab', 'cd']"],
        ["['ab']", "['ab' 'cd']"],
        ["[ab]", "[ab, cd]"],
        ["[0 1 1]", "[1 0 0]"],
        ["('ab',)", "('ab', 'cd')"],
        ["{ab}", "{ab,cd}"],
        ["0", "3", "17", "3,17", "0,3"],
        ["0", "1", "2", "3", "0,1,2"],
    ],
)
def test_several_labels_in_a_cell_are_refused_unless_asked_for(labelled, labels):
    with pytest.raises(UserError, match=r"line \d.*several labels.*task\.combinations=true"):
        labelled(labels * 2)
    assert sorted(labelled(labels * 2, combinations=True).task.labels) == sorted(labels)
    assert labelled(labels * 2, labels=labels).task.labels == tuple(labels)


def test_a_list_in_json_is_refused_at_its_line(read, saved):
    rows = ({"text": "a", "labels": labels} for labels in (["x"], ["y"], ["x", "y"]))
    with pytest.raises(UserError, match=r"line 3.*several labels"):
        read(saved("\n".join(map(json.dumps, rows)), "a.jsonl"))


def test_a_name_made_of_two_classes_is_one_class_with_a_warning(labelled):
    found = labelled(["Health", "Beauty", "Health & Beauty"] * 2)
    assert len(found.task.labels) == 3
    assert "'Health & Beauty' (2 rows like it) may hold several labels" in found.warnings[0]


@pytest.mark.parametrize(
    "labels",
    [
        ["billing|refund", "billing|other", "repair|refund", "repair|other"],
        ["food;service", "food;price", "room;price", "room;service"],
        ["food", "room", "price", "food-room", "food-price", "price-room"],
        ["food", "room", "food_room"],
        ["(0, 10)", "(10, 20)"],
    ],
)
def test_cells_that_may_hold_several_labels_are_classes_with_a_warning(labelled, labels):
    found = labelled(labels * 2)
    assert sorted(found.task.labels) == sorted(labels)
    assert "may hold several labels" in found.warnings[0]
    assert not labelled(labels * 2, labels=labels).warnings


@pytest.mark.parametrize("labels", [["10", "11", "12", "10,11", "12,13", "14,15"], ["0", "1", "2", "1,0"]])
def test_numbers_that_may_be_pairs_of_ids_get_a_warning(labelled, labels):
    assert "may be several labels" in labelled(labels * 2).warnings[0]
    assert not labelled(labels * 2, decimal=",").warnings


def test_many_scattered_whole_numbers_are_classes_with_a_warning(labelled):
    prices, ids = ([str(1000 + step * n) for n in range(25)] * 5 for step in (50, 1))
    (warning,) = labelled(prices).warnings
    assert "25 whole numbers from 1000 to 2200" in warning
    assert not labelled(prices, kind="classification").warnings
    assert not labelled(ids).warnings


def test_scores_that_look_like_pairs_of_ids_are_read_once_the_mark_is_named(labelled):
    assert labelled(["1", "2", "3", "1,2", "2,3"], decimal=",").rows[3][1] == pytest.approx(1.2)


@pytest.mark.parametrize("name", ["label", "Labels", "label_name", "gold label", "class", "sentiment"])
@pytest.mark.parametrize("text", ["text", "Feedback"])
def test_a_score_beside_a_label_is_not_the_label(read, saved, name, text):
    found = read(saved(f"score,{text},{name}\n0.9,good,x\n0.7,bad,y\n"))
    assert found.rows == [("good", "x"), ("bad", "y")]


def test_a_score_beside_classes_of_an_unknown_name_is_asked_about(read, saved):
    path = saved("text,Our mood,score\n" + "".join(f"t{n},{'xy'[n % 2]},0.{n}5\n" for n in range(8)))
    (warning,) = read(path).warnings
    assert 'task.label="Our mood"' in shlex.split(warning.partition("Set ")[2])
    assert read(path).task.kind == "regression"
    assert not read(path, label="score").warnings


@pytest.mark.parametrize("labels", [CLASSES, ["0", "1"] * 15, SCORES], ids=["names", "ids", "scores"])
@pytest.mark.parametrize(
    "closing",
    [
        [("Total", "30")],
        [("GRAND TOTAL:", "30 rows")],
        [("Sum", "54.7"), ("Average", "1.82")],
        [("30", "Total")],
        [("Summe", "30"), ()],
        [("Total points", "100.5")],
        [("Total (all reviews)", "100.5")],
    ],
)
def test_closing_totals_are_no_examples(labelled, labels, closing):
    clean, found, count = labelled(labels), labelled(labels, closing), len([*filter(None, closing)])
    assert (found.data.digest, found.task.labels) == (clean.data.digest, clean.task.labels)
    assert f"task.train: 30 of the {30 + count} rows" in found.said
    assert "with a total or the like (line 32" in found.said


def test_amid_classes_a_total_is_left_out_wherever_it_stands(read, saved):
    found = read(saved("id,text,label\n1,a,0\nSubtotal,1,7\nTotal,2,9\n2,b,1\n"))
    assert found.rows == [("a", "0"), ("b", "1")]


def test_an_example_that_is_such_a_word_is_kept(read, saved, labelled):
    assert labelled(["0", "1"], [("average", "0")]).rows[-1] == ("average", "0")
    assert len(read(saved("text,score\nsum,0.5\nlove,0.75\nTotal rubbish,0.25\n")).rows) == 3
    assert read(saved("text,label\nTea,item\n4.50,total\n9.10,total\n")).task.labels == ("item", "total")


def test_any_other_closing_note_is_warned_of(labelled):
    (warning,) = labelled(CLASSES, [("Exported by", "Ann")]).warnings
    assert "line 32: only this last row has the class 'Ann'" in warning


def test_a_last_score_far_above_the_others_is_kept_with_a_warning(labelled):
    found = labelled(SCORES, [("All together", "54.7")])
    assert len(found.rows) == 31
    assert "line 32: the last row's number is far larger" in found.warnings[0]
    assert not labelled(SCORES, [("Total rubbish", "3.9")]).warnings


def test_a_stored_run_that_trained_on_a_total_keeps_its_rows(labelled, tmp_path):
    stored = labelled(SCORES, [("Total", "54.7")]).task.model_dump()
    for file in stored["tables"].values():
        del file["totals"]
    assert len(load_task(DataSpec(task=stored), tmp_path).train) == 31
