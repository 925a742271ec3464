"""`method=recommended` takes any task and any pair of models."""

import pytest
import torch

from tests.support import tiny

RECOMMENDED = ("method=recommended", "max_train=16")


@pytest.mark.parametrize("task", ["glue/mnli", "glue/stsb", "squad_v2"])
def test_it_trains_a_narrower_student_on_each_kind_of_task(bench, toys, task):
    run = bench.train(*RECOMMENDED, f"task={task}", f"student.checkpoint={toys.narrow}", "max_length=128")
    assert run.values("terms/cosine")[0] > 0
    assert run.result["model"]["checkpoint"] == str(toys.narrow)


def test_a_cut_of_the_teachers_checkpoint_starts_from_the_fine_tuned_teacher(bench, toys):
    run = bench.train(*RECOMMENDED, f"student.checkpoint={toys.teacher}", "student.layers=2", "lr=1e-30")
    assert run.result["model"]["origin"] == "blocks 2, 4 of the fine-tuned teacher"
    theirs = bench.teachers()[0].weights
    for name, weight in run.weights.items():
        torch.testing.assert_close(
            weight, theirs[name.replace("layer.1", "layer.3").replace("layer.0", "layer.1")]
        )


@pytest.mark.parametrize(
    ("layers", "blocks"),
    [
        (6, (2, 4, 6, 8, 10, 12)),
        ("half", (2, 4, 6, 8, 10, 12)),
        (4, (2, 5, 9, 12)),
        (1, (2,)),
        (12, None),
        ("[1,3]", (1, 3)),
    ],
)
def test_a_count_of_blocks_is_spread_from_the_second_to_the_last(bench, tmp_path, layers, blocks):
    deep = tiny.save_encoder(tmp_path / "deep", layers=12)
    (run,) = bench.plan(*RECOMMENDED, f"student.checkpoint={deep}", f"student.layers={layers}").students
    assert (run.spec.model.blocks, run.spec.model.source.checkpoint) == (blocks, str(deep))


def test_with_another_tokenizer_it_goes_on_without_the_hidden_term_and_says_so(bench, ready, tmp_path):
    other = tiny.save_encoder(tmp_path / "other", vocabulary=tiny.SPECIAL + tiny.VOCABULARY[:4:-1])
    overrides = (*RECOMMENDED, *ready, f"student.checkpoint={other}")
    assert "different tokenizers" in bench.refusal(*overrides, "method.optional=[]")
    assert "nothing would be learnt" in bench.refusal(
        *overrides, "terms.task.weight=0", "terms.soft.weight=0"
    )
    assert "different tokenizers. The method goes on without it." in bench.launch(*overrides).out
    assert bench.students()[0].result["objective"] == "0.5*task + 0.5*soft(temperature=2)"
