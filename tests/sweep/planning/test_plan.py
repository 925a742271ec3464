import shutil

import pytest

from kdbench.errors import UserError
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.validation import resolve
from kdbench.sweep.search.stages import expand

GLOBAL = "# @package _global_\n"


def configs(*overrides, config_dir=None):
    return [
        resolve(point)[0] for point in expand(overrides, ConfigComposer.open(config_dir and str(config_dir)))
    ]


def student_id(bench, *overrides):
    (run,) = bench.plan(*overrides).students
    return run.spec.id


@pytest.mark.slow
@pytest.mark.parametrize("group", ["teacher", "student", "method", "task", "hardware", "preset"])
def test_every_shipped_file_resolves(group):
    options = ConfigComposer.open().options(group)
    assert options
    for option in options:
        assert configs(f"{group}={option}")


def test_the_laptop_preset_picks_two_groups_and_nothing_else():
    assert configs("preset=laptop") == configs("teacher=minilm", "student=minilm2") != configs()


def test_a_group_on_the_command_line_beats_the_presets():
    expected = configs("teacher=distilbert_sst2", "student=minilm2")
    assert configs("preset=laptop", "teacher=distilbert_sst2") == expected
    assert configs("teacher=distilbert_sst2", "preset=laptop") == expected


def test_a_knob_applies_only_to_the_methods_that_have_it(bench):
    planned = bench.plan("method=finetune,kd,ckd", "lambda_wr=0.1,1", "temperature=2,4")
    assert [run.spec.method for run in planned.students] == ["finetune", *["kd"] * 2, *["ckd"] * 4]
    assert len(planned.teachers) == 1


def test_no_teacher_is_planned_where_no_term_needs_one(bench):
    assert not bench.plan("method=finetune").teachers
    assert not bench.plan("method=kd", "~terms.soft").teachers
    assert bench.plan("method=finetune", "+terms.soft.weight=1").teachers


def test_lambda_ltr_follows_lambda_wr_unless_set():
    (tied,), (apart,) = (
        configs("method=ckd", "lambda_wr=3"),
        configs("method=ckd", "lambda_wr=3", "lambda_ltr=2"),
    )
    assert (tied.terms["layer_angle"].weight, apart.terms["layer_angle"].weight) == (30, 20)


def test_the_command_line_or_a_preset_replaces_a_sweep_files_axis(tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text(
        GLOBAL + "epochs: 7\nsweep:\n  axes:\n    teacher: [bert_base, distilbert_sst2]\n    seed: range(3)\n"
    )
    assert [config.epochs for config in configs("sweep=mine", config_dir=tmp_path)] == [7] * 6
    assert [config.seed for config in configs("sweep=mine", "seed=9", config_dir=tmp_path)] == [9, 9]
    with_preset = configs("sweep=mine", "preset=laptop", config_dir=tmp_path)
    assert [config.teacher for config in with_preset] == [configs("teacher=minilm")[0].teacher] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr: 1e-5\n", "must start with `# @package _global_`"),
        (GLOBAL + "epoch: 1\n", "Did you mean epochs?"),
        (GLOBAL + "sweep:\n  axis: {}\n", "Did you mean axes?"),
        (GLOBAL + "sweep:\n  axes:\n    sed: [1, 2]\n", "Did you mean seed?"),
        (GLOBAL + "sweep: [unclosed\n", "line 2"),
    ],
)
def test_a_mistake_in_a_sweep_file_names_the_file(tmp_path, content, message):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text(content)
    with pytest.raises(UserError, match="mine") as refusal:
        configs("sweep=mine", config_dir=tmp_path)
    assert message in str(refusal.value)


def test_an_id_leaves_out_what_cannot_change_the_result(bench, toys, tmp_path):
    moved = {
        "data_dir": shutil.copytree(toys.data, tmp_path / "data"),
        "student.checkpoint": shutil.copytree(toys.student, tmp_path / "student"),
        "teacher.checkpoint": shutil.copytree(toys.teacher, tmp_path / "teacher"),
        "output_dir": tmp_path / "other",
    }
    same = [f"{key}={path}" for key, path in moved.items()]
    same += ["lambda_wr=1.0", "student.layers=2", "max_train=999", "speed.pack=false", "log.every=1"]
    same += ["hardware.device=auto", "wandb.mode=offline", "checkpoint.every_steps=1", "force=true"]
    same += ["speed.onednn=false"]
    assert student_id(bench, "method=ckd", *same) == student_id(bench, "method=ckd")
    assert student_id(bench, "method=finetune", "teacher.lr=1") == student_id(bench, "method=finetune")


def test_an_id_covers_all_that_can(bench, toys, tmp_path):
    data = shutil.copytree(toys.data, tmp_path / "data")
    with (data / "glue/SST-2/dev.tsv").open("a") as file:
        file.write("one more\t1\n")
    changes = (
        "seed=0 seed=1 lr=1 epochs=9 batch_size=2 max_length=9 select=last delta=3 alpha=0.3 max_train=9"
    )
    changes += " max_eval=9 train.accumulation=2 train.clip=null hardware.precision=bf16 padding=include"
    changes += " student.first_token=mean teacher.seed=1 student.layers=[2,1]"
    changes += f" data_dir={data} student.checkpoint={toys.narrow}"
    ids = [student_id(bench, "method=ckd", change) for change in changes.split()]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize(
    "overrides",
    [
        "task=glue/stsb temperature=1,2",
        "method=ckd relation=cosine_kl pair_criterion=l1,l2",
        "terms.soft.temperature=2 temperature=1,4",
        "method=finetune teacher.lr=1,2",
    ],
)
def test_values_that_change_nothing_give_one_run_and_a_warning(bench, overrides):
    planned, key = bench.plan(*overrides.split(), "seed=0,1"), overrides.split()[-1].partition("=")[0]
    assert [run.settings for run in planned.students] == [{"seed": 0}, {"seed": 1}]
    assert key not in planned.students[0].spec.context.label
    assert [key in warning for warning in planned.warnings] == [True]


def test_an_empty_output_dir_is_the_default_one(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert bench.plan("output_dir=''").store.root == tmp_path / "outputs"
