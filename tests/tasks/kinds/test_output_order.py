"""A ready teacher of tags or of several labels is never read in an order that its answers go against."""

import json
import random
import shutil
from types import SimpleNamespace

import pytest

from kdbench.errors import UserError
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.tasks.kinds.declarations import saved_thresholds
from kdbench.tasks.kinds.teachers.output_order import OutputOrder
from tests.support import lists

TAGS = [tags for _, tags in lists.sentences(120)]
MARKS = [[int(name in row) for name in lists.LABELS] for _, row in lists.comments(120)]


def order_of(labels, answers):
    is_tags = isinstance(labels[0][0], str)
    classes = tuple(lists.TAGS if is_tags else map(str, range(len(labels[0]))))
    file = SimpleNamespace(lists=SimpleNamespace(kind="tokens" if is_tags else "multilabel"))
    task = TaskConfig.model_construct(labels=classes, tables={"train": file})
    return OutputOrder(kind_of(task), labels, answers)


def renamed(**names):
    return [[names.get(tag.replace("-", "_"), tag) for tag in row] for row in TAGS]


@pytest.mark.parametrize(
    ("labels", "answers"),
    [
        (TAGS, renamed(B_bad="B-good", B_good="B-bad", I_bad="I-good", I_good="I-bad")),
        (TAGS, renamed(I_bad="B-good", B_good="I-bad")),
        (MARKS, [row[::-1] for row in MARKS]),
    ],
)
def test_another_order_is_refused(labels, answers):
    assert order_of(labels, labels).is_clearly_right
    assert not order_of(labels, answers).is_clearly_right
    with pytest.raises(UserError, match=r"but 100% with its (tag|label)s in another order"):
        order_of(labels, answers).require_plausible("model", (0, 1, 2, 3, 4))


def test_iob1_and_teachers_that_know_nothing_are_not_taken_for_another_order():
    rng = random.Random(0)

    def draw(shares):
        return [[int(rng.random() < share) for share in shares] for _ in range(64)]

    order_of(TAGS, renamed(B_bad="I-bad", B_good="I-good")).require_plausible("model", (0, 1, 2, 3, 4))
    shares = [0.6 / rank for rank in range(1, 21)]
    for _ in range(20):
        order = order_of(draw(shares), draw(shares[::-1]))
        order.require_plausible("model", tuple(range(20)))


def test_thresholds_that_were_edited_are_read_or_refused():
    config = {"id2label": dict(enumerate("abc"))}
    assert saved_thresholds(config) is None
    assert saved_thresholds(config | {"thresholds": 0.3}) == (0.3, 0.3, 0.3)
    for wrong in ([0.3, 0.4], [30, 40, 50], {"a": 0.3}):
        with pytest.raises(UserError, match="or a list of 3"):
            saved_thresholds(config | {"thresholds": wrong})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tokens", "multilabel"])
def test_outputs_without_names_must_be_named_in_their_own_order(bench, tmp_path, kind):
    if kind == "tokens":  # with a word that the rule for plain text would part
        file = lists.write_conll(
            tmp_path / "a.conll", [*lists.sentences(63), (["it's", "fine"], ["O", "B-good"])]
        )
    else:
        file = lists.write_comments(tmp_path / "a.csv", lists.comments(96))
    task = ("task=table", f"task.kind={kind}", f"task.train={file}", f"task.dev={file}")
    trained = bench.elsewhere("first").train(
        *task, "method=finetune", "epochs=10", "lr=5e-3", "log.score_every=10"
    )
    folder, names = trained.folder / "model", trained.result["labels"]
    copy = shutil.copytree(folder, tmp_path / "unnamed")
    config = json.loads((folder / "config.json").read_text())
    config |= {"id2label": {at: f"LABEL_{at}" for at in range(len(names))}, "label2id": None}
    (copy / "config.json").write_text(json.dumps(config))

    words = (*task, "teacher=ready", f"teacher.checkpoint={copy}", "train.max_steps=1")
    assert "name them in the order of its outputs" in bench.refusal(*words)
    wrong = [names[0], *names[:0:-1]]
    assert "in another order. Its output" in bench.refusal(*words, f"teacher.labels=[{','.join(wrong)}]")
    run = bench.train(*words, f"teacher.labels=[{','.join(names)}]")
    assert run.result["teacher_metrics"] == trained.result["metrics"]
    assert "have no names" in bench.launch(*words, "task.labeled=false", "task.dev=null", "dry_run=true").out


@pytest.mark.slow
def test_evaluate_says_how_it_reads_tags_that_are_ids(bench, tmp_path):
    folder, rows = lists.save_tagger(tmp_path / "tagger"), lists.sentences(8)
    for name, spell in (("ids", lists.TAGS.index), ("names", str)):
        lines = (json.dumps({"tokens": words, "tags": list(map(spell, tags))}) for words, tags in rows)
        (file := tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
        out = bench.call("evaluate", folder, file, "-o", tmp_path / name).out
        assert ("0 as 'O', 1 as 'B-bad'" in out) == (name == "ids")
