"""Every method, task kind and command on a device that is not the CPU."""

import json
import re
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from kdbench.runs.cache_dir import CacheDir
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.training.teachers.cache.layout import Field
from tests.support import lists, probes, tiny
from tests.support.accelerator import NAME
from tests.support.launching import same_weights
from tests.support.stand_in import in_its_process, on_stand_in, padded_there

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stand-in")]

# Three steps, of which the middle one is not logged and the last has one example.
SHORT = ("max_train=9", "batch_size=4", "max_eval=4", "lr=1e-3")
NO_DROPOUT = ("train.dropout=0", "teacher.train.dropout=0")
EVERY_METHOD = ("method=glob(*)", "relation_heads=8", "intermediate_epochs=1", "memory_size=3")


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    """A shallower teacher than elsewhere, since each operator passes through Python."""
    folder = tiny.save_fine_tuned(tmp_path_factory.mktemp("ready"), ["negative", "positive"], layers=2)
    return "teacher=ready", f"teacher.checkpoint={folder}"


@pytest.fixture
def there(bench):
    return on_stand_in(bench)


def trains_without_waiting(there, *overrides):
    finished = there.execute(*overrides)
    assert any(not step.is_logged for step in finished.steps)
    assert all(step.operators for step in finished.steps)
    assert not finished.waits
    assert {run.result["hardware"]["device"] for run in there.students()} == {NAME}
    return finished


def losses(bench):
    return {run.result["id"]: torch.tensor(run.values("train/loss")) for run in bench.students()}


def adding(name):
    return "method=finetune", f"+terms.own._target_=tests.support.stand_in.{name}", "+terms.own.weight=1"


def test_a_misplaced_tensor_fails_the_run(bench, there):
    finished = there.attempt(*SHORT, *adding("Misplaced"))
    assert finished.status == 1
    assert "sub got something of the CPU's on the device, in stand_in.py:forward" in finished.err
    bench.launch(*SHORT, *adding("Misplaced"))


def test_each_kind_of_wait_is_noticed(there):
    kinds = "+terms.own.how=item,branch,mask,cpu_index,download,upload"
    finished = there.execute(*SHORT, *adding("Waiting"), kinds, "train.max_steps=1")
    assert len(finished.steps) == 6
    assert all(any(place.startswith("stand_in.py") for place in step.waits) for step in finished.steps)
    assert finished.waits.total() == 6


def test_a_users_plugins_train_without_waiting(there, ready):
    own = "tests.support.plugins"
    term = (f"+terms.own={{_target_:{own}.Learnt,weight:1,weight_schedule:warmup,parameter_lr:0.1}}",)
    loop = (
        "train.optimizer._target_=torch.optim.SGD",
        "train.layer_decay=0.9",
        "train.gradient_checkpointing=true",
    )
    trains_without_waiting(there, *ready, *SHORT, *term, *loop, f"+train.callbacks.c._target_={own}.Average")


def test_every_method_trains_without_waiting(there, ready):
    trains_without_waiting(there, *EVERY_METHOD, *ready, *SHORT)
    assert {run.result["method"] for run in there.students()} == set(ConfigComposer.open().options("method"))


def trains_as_on_the_cpu(bench, there, *overrides):
    overrides, cpu = (*SHORT, *NO_DROPOUT, *overrides), bench.elsewhere("cpu")
    trains_without_waiting(there, *overrides)
    cpu.launch("-m", *overrides)
    assert_close(losses(there), losses(cpu), rtol=1e-4, atol=0)


@pytest.mark.parametrize("family", ["mpnet", "deberta-v2", "modernbert", "qwen3"])
def test_relative_and_rotary_positions_train_as_on_the_cpu(bench, there, tmp_path, family):
    model = tiny.save_fine_tuned(tmp_path / "model", ["negative", "positive"], family=family, layers=2)
    models = (
        "teacher=ready",
        f"teacher.checkpoint={model}",
        f"student.checkpoint={model}",
        "student.layers=1",
    )
    trains_as_on_the_cpu(bench, there, *models, "method=minilm")


@pytest.mark.parametrize("overrides", ["task=glue/stsb method=fcd", "task=squad_v2 method=ckd max_train=6"])
def test_scores_and_spans_train_as_on_the_cpu(bench, there, toys, overrides):
    teacher = (f"teacher.checkpoint={toys.student}", "teacher.train.max_steps=1")
    trains_as_on_the_cpu(bench, there, *teacher, *overrides.split())


@pytest.mark.parametrize("kind", ["tokens", "multilabel"])
def test_tags_and_several_labels_train_as_on_the_cpu(bench, there, toys, tmp_path, kind):
    files = {
        "tokens": lists.write_conll(tmp_path / "a.conll", lists.sentences(20)),
        "multilabel": lists.write_comments(tmp_path / "a.csv", lists.comments(20)),
    }
    task = ("task=table", f"task.kind={kind}", f"task.train={files[kind]}", "task.class_weights=sqrt")
    trains_as_on_the_cpu(
        bench, there, *task, f"teacher.checkpoint={toys.student}", "teacher.train.max_steps=1"
    )


def test_every_family_trains_on_padded_batches_as_on_the_cpu(bench, there, tmp_path):
    families = ("bert", "distilbert", "roberta", "mobilebert", "gpt2")
    students = ",".join(str(tiny.save_encoder(tmp_path / name, name, layers=1)) for name in families)
    trains_as_on_the_cpu(
        bench, there, "method=finetune", f"student.checkpoint={students}", "speed.pack=false"
    )


@pytest.mark.parametrize(
    "overrides",
    [
        "method=ckd padding=include cache.enabled=false hardware.precision=bf16",
        "method=mse select=best hardware.precision=fp16 batch_size=2 train.accumulation=2",
        "method=kd task.unlabeled=rest batch_size=16 +terms.rd_intra_cosine.weight=0",
    ],
)
def test_the_other_paths_train_without_waiting(there, toys, ready, overrides):
    trains_without_waiting(there, *ready, *SHORT, f"student.checkpoint={toys.narrow}", *overrides.split())


def test_without_flash_attention_varlen_gives_way_to_the_mask_and_says_so(there):
    finished = trains_without_waiting(there, *SHORT, "method=finetune", "speed.attention=varlen")
    assert "the student trains with masked attention" in finished.err


def test_the_training_thread_issues_few_operators_and_leaves_the_cache_to_another(there, ready):
    """That thread is what bounds a small student on a GPU."""
    steps = there.launch(*ready, *SHORT, "method=kd").steps
    assert [step.reads for step in steps] == [1, 0, 0]
    assert steps[1].operators <= 260  # 238 for two layers, with attention's parts counted one by one


def test_a_run_resumes_to_the_same_weights_and_also_on_the_cpu(bench, there, ready, monkeypatch):
    overrides = (*ready, *SHORT, "method=ckd", *probes.adding("Projected"), *probes.adding("Signal"))
    unbroken, moved = there.elsewhere("unbroken").train(*overrides), bench.elsewhere("moved")
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "1"), patch.setenv("STOP_WITH", "SIGINT")
        assert there.attempt(*overrides).status == 130
    shutil.copytree(there.output_dir, moved.output_dir)
    assert "resuming after step 1" in trains_without_waiting(there, *overrides).out
    assert same_weights(there.students()[0], unbroken)
    assert "resuming after step 1" in moved.launch(*overrides).out


@pytest.mark.parametrize("shape", [(2,), (None,), (2, None, 3), (2, None, None), (None, 2, None)])
def test_cached_summaries_are_padded_there_as_on_the_cpu(shape):
    field, lengths = Field(shape, torch.float32, -1e9), np.array([3, 5, 1])
    values = torch.arange(field.sizes(lengths).sum() // 4).float()
    padded, waits = in_its_process(padded_there, field, values, lengths)
    assert padded.equal(field.padded(values, lengths, torch.device("cpu")))
    assert not waits


def test_damage_that_the_prefetching_thread_meets_is_mended(there, ready):
    overrides = (*ready, *SHORT, "method=mse", "batch_size=1")
    expected = there.train(*overrides).result["weights_digest"]
    (entry,) = CacheDir(there.output_dir / "cache").entries()
    good = entry.path.read_bytes()
    entry.path.write_bytes(bytes(4) + good[4:])  # the first row, which this seed does not draw first
    finished = there.launch(*overrides, "force=true")
    assert "is damaged, and is rebuilt" in finished.err
    assert finished.steps[0].waits.total() == 1 < finished.waits.total()
    assert there.students()[0].result["weights_digest"] == expected
    assert entry.path.read_bytes() == good


def test_augmentation_makes_the_rows_that_the_cpu_makes(bench, there, tmp_path):
    torch.manual_seed(0)
    model = tiny.save(transformers.BertForMaskedLM(tiny.config(layers=1)), tmp_path / "lm")
    overrides = (*SHORT, "method=finetune", "augment=true", f"augmentation.checkpoint={model}")
    sides = (there, bench.elsewhere("cpu"))
    for side in sides:
        assert side.train(*overrides, "augmentation.copies=2", "train.max_steps=1").result["rows"][
            "augmented"
        ]
    ours, cpus = (
        [path.read_bytes() for path in side.output_dir.glob("cache/augmented/*/*.arrow")] for side in sides
    )
    assert ours == cpus != []


def test_a_student_is_used_there_as_on_the_cpu(there, toys, ready, tmp_path):
    data = shutil.copytree(toys.data, tmp_path / "data")
    texts = list(enumerate(text for text, _ in tiny.reviews(6)))
    test = tiny.write_csv(data / "glue/SST-2/test.tsv", texts, ("index", "sentence"), delimiter="\t")
    run = there.train(*ready, *SHORT, "method=kd", f"data_dir={data}")

    def use(device):
        out, store = tmp_path / device, ("--output-dir", there.output_dir)
        out.mkdir()
        for words in (
            ("predict", run.folder, test, "--out", out / "answers.jsonl"),
            ("submit", "--out", out / "glue.zip"),
            ("analyze", run.folder),
        ):
            finished = there.call(*words, *store, "--device", device)
            assert finished.status == 0, finished.err
            assert bool(finished.operators) is (device == "auto")
        with ZipFile(out / "glue.zip") as archive:
            submitted = archive.read("SST-2.tsv")
        answers = [json.loads(line) for line in (out / "answers.jsonl").read_text().splitlines()]
        insides = json.loads((run.folder / "analysis.json").read_text())["insides"]
        return submitted, answers, torch.tensor(insides["layer_cka"])

    (submitted, answers, cka), (cpus_submitted, cpus_answers, cpus_cka) = (
        use("auto"),
        use("cpu"),
    )
    assert submitted == cpus_submitted
    assert answers == [pytest.approx(answer, abs=1e-4) for answer in cpus_answers]
    assert_close(cka, cpus_cka, atol=1e-4, rtol=0)

    exported = there.call(
        "export", run.folder, "--out", tmp_path / "export", "--output-dir", there.output_dir
    )
    assert (exported.status, exported.operators) == (0, 0)  # it keeps to the CPU, where students are timed


def test_a_narrow_student_and_a_table_teacher_train_as_on_the_cpu(bench, there, ready, tmp_path):
    rows = [(text, 0.3, 0.7) for text, _ in tiny.reviews(30)]
    table = ("task=table", f"task.train={tiny.write_csv(tmp_path / 'a.csv', rows, ['text', 'p_a', 'p_b'])}")
    narrow = ("method=compress", "student=narrow", "student.checkpoint=null", "student.width=16")
    trains_as_on_the_cpu(bench, there, *ready, *table, *narrow)
    trains_as_on_the_cpu(bench, there, "teacher=table", "teacher.checkpoint=null", *table)


def test_compress_trains_and_scores_there(there, ready, tmp_path):
    file = tiny.write_csv(tmp_path / "a.csv", [(text, 0) for text, _ in tiny.reviews(200)])
    words = ("--size-mb", 0.03, "--dev", file, "--out", tmp_path / "out", "--output-dir", there.output_dir)
    finished = there.call("compress", ready[1].partition("=")[2], file, *words, "batch_size=200")
    assert finished.status == 0, finished.err
    assert [run.result["hardware"]["device"] for run in there.students()] == [NAME]


def test_doctor_holds_the_device_against_the_cpu(there):
    finished = there.call("doctor", *there.arguments())
    assert finished.status == 0, finished.err
    assert "standin on " in finished.out
    assert (len(finished.steps), finished.waits) == (21, {})


def test_the_benchmark_runs_there(there, tmp_path):
    words = ("--size=tiny", "--steps=2", "--threads=1", f"--json={tmp_path / 'out.json'}")
    finished = there.call("bench", *words, "--output-dir", there.output_dir)
    assert finished.status == 0, finished.err
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["hardware"]["device"] == NAME
    assert len(finished.steps) == 4
    assert not finished.waits
    assert list(figures["loss"].values()) == pytest.approx([figures["loss"]["textbrewer_128"]] * 4, rel=1e-5)


def test_a_dry_run_allows_for_the_time_that_the_host_takes_to_issue_the_steps(there, ready):
    out = there.launch(*ready, "method=kd", "batch_size=1", "epochs=400", "dry_run=true").out
    assert "on one GPU of this machine" in out
    assert "In 1 run the GPU will wait for the host" in out
    # 19,200 steps of 2 layers at 1.35 ms each, and 2 s to start
    assert re.search(r"Time: about 54 seconds", out)
