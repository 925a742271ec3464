"""Without dropout, several ranks give the weights and the curves of one, over gloo."""

import pytest

from kdbench.sweep.compose.composer import ConfigComposer
from tests.support import lists, tiny
from tests.support.ranks import NO_DROPOUT, TWO, adding, assert_alike

pytestmark = pytest.mark.slow

METHODS = [name for name in ConfigComposer.open().options("method") if name != "metadistil"]
# Batches of 7, 7 and 1: uneven shares, and then a rank without an example.
UNEVEN = ("max_train=15", "max_eval=8", "batch_size=7", "teacher.batch_size=7", "lr=1e-3")
MEDDLER = ("+train.callbacks.meddler._target_=tests.support.ranks.Meddler",)


@pytest.fixture
def compare(bench, warm):
    def compare(*sweep, ranks=2, **tolerance):
        (alone := bench.elsewhere("alone")).launch("-m", *NO_DROPOUT, *sweep)
        bench.launch("-m", *NO_DROPOUT, *sweep, f"hardware.devices_per_run={ranks}")
        assert_alike(bench, alone, ranks, **tolerance)
        return alone

    return compare


def test_every_accepted_method_and_its_teacher(bench, compare):
    knobs = ("relation_heads=8", "intermediate_epochs=1", "memory_size=5", "replace_p=0.5")
    compare(f"method={','.join(METHODS)}", *knobs, *UNEVEN, "task=glue/mrpc")
    assert len(bench.students()) == len(METHODS) == 26


def test_a_live_teacher_accumulation_three_ranks_and_users_terms(bench, compare, ready):
    terms = (*adding("Contrast"), *adding("Worst"), *adding("TokenL1"), "+terms.rd_inter_cosine.weight=0")
    sweep = ("method=fcd", "padding=mask,include", "max_train=16", "batch_size=7", "train.accumulation=2")
    compare(*ready, *sweep, *terms, "epochs=2", "cache.enabled=false", "train.weight_decay=0.1", ranks=3)


@pytest.mark.parametrize("kind", ["tokens", "multilabel", "span", "regression", "weighted classes"])
def test_every_kind_of_task(compare, tmp_path, kind):
    tagged = lists.write_conll(tmp_path / "train.conll", lists.sentences(20))
    labelled = lists.write_comments(tmp_path / "train.csv", lists.comments(20))
    task = {
        "tokens": ("task=table", f"task.train={tagged}", f"task.dev={tagged}", "task.class_weights=sqrt"),
        "multilabel": (
            "task=table",
            "task.kind=multilabel",
            f"task.train={labelled}",
            f"task.dev={labelled}",
        ),
        "span": ("task=squad", "max_length=64"),
        "regression": ("task=glue/stsb",),
        "weighted classes": ("task=glue/mnli", "task.class_weights=[1,5,20]"),
    }[kind]
    terms = ("method=kd", "+terms.one_to_one.weight=0.01", "+terms.mse.gradient_share=0.5")
    compare(*task, *terms, *UNEVEN, "lr=1e-3")


def test_callbacks_checkpointed_blocks_another_optimiser_and_fp16(bench, compare, ready):
    # SGD, since Adam would hide a wrong factor, and magnify fp16's rounding.
    loop = (*MEDDLER, "train.gradient_checkpointing=true", "+train.optimizer._target_=torch.optim.SGD")
    run = (*ready, "method=tinybert", "intermediate_epochs=1", *UNEVEN, "lr=0.01", *loop)
    compare(*run, "hardware.precision=fp32,fp16", tolerance=0.02)
    assert [(run.folder / "steps.txt").read_text() for run in bench.students()] == ["1234"] * 2


def test_ranks_that_drift_apart_fail_their_run(bench, warm):
    finished = bench.attempt(
        "method=finetune", *UNEVEN, TWO, *MEDDLER, "+train.callbacks.meddler.on_one_rank=true"
    )
    assert finished.status == 1
    assert "its ranks no longer have the same model.classifier.weight" in finished.err


def test_a_student_that_is_cut_by_measurement_and_then_trimmed(bench, compare, ready):
    student = ("student=narrow", "student.checkpoint=null", "student.layers=2", "student.width=16")
    sizes = ("student.heads=2", "student.ffn=32", "student.vocabulary=null,20")
    compare(*ready, "method=compress", *student, *sizes, *UNEVEN)
    assert "has done this training" in (bench.students()[1].folder / "run.log").read_text()


@pytest.mark.parametrize("family", ["gpt2", "deberta-v2"])
def test_the_features_of_a_decoder_and_of_relative_attention_are_gathered(compare, tmp_path, family):
    student = tiny.save_encoder(tmp_path / family, family, layers=2)
    compare("method=finetune", f"student.checkpoint={student}", *adding("Peaks"), *UNEVEN)


@pytest.mark.parametrize(
    "others",
    [("batch_size=8",), ("batch_size=4", "~terms.task")],
    ids=["beside a gathered term", "alone, and in some steps on no rank"],
)
def test_a_term_that_has_a_gradient_on_one_rank_only(compare, others):
    compare("method=finetune", *adding("OneRow"), "max_train=8", "max_eval=8", "epochs=2", "lr=1e-3", *others)
