"""The teacher cache gives what the live teacher gives, or is not used."""

import errno
import fcntl
import os
import shutil
import socket
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load, save
from torch.testing import assert_close
from torch.utils import _pytree as pytree

from kdbench.features import Batch
from kdbench.files import read_checked, write_checked
from kdbench.models.loading import load_classifier
from kdbench.runs.cache_dir import CacheDir
from kdbench.runs.claims import LEASE_SECONDS
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.training.execute import execute
from kdbench.training.teachers.cache import source
from kdbench.training.teachers.cache.entry import CacheEntry
from kdbench.training.teachers.cache.filling import fill
from tests.support import tiny
from tests.support.launching import same_weights, until
from tests.support.probes import adding
from tests.support.rigs import set_up

pytestmark = pytest.mark.slow

ON = "cache.enabled=auto"
CACHEABLE = sorted(
    set(ConfigComposer.open().options("method")) - {"finetune", "theseus", "metadistil", "reptile"}
)


@pytest.fixture
def loads(monkeypatch):
    """The names of the folders whose weights get loaded."""
    names = []

    def noting(metadata, folder, *args, **options):
        names.append(folder.name)
        return load_classifier(metadata, folder, *args, **options)

    for module in ("kdbench.training.student", "kdbench.training.teachers.model"):
        monkeypatch.setattr(f"{module}.load_classifier", noting)
    return names


def files(bench):
    return {entry.path for entry in CacheDir(bench.output_dir / "cache").entries()}


def options_of(method):
    return [f"method={method}", *(["relation_heads=8"] if method == "minilm_v2" else [])]


@pytest.mark.parametrize("method", CACHEABLE)
def test_cached_and_live_training_agree_after_shuffling_and_a_resume(bench, ready, monkeypatch, method):
    overrides = (*ready, *options_of(method), "epochs=2", "select=last", "max_train=20", "batch_size=8")
    overrides += ("max_eval=8", "log.every=1", "checkpoint.every_steps=4")
    (live_run,) = bench.elsewhere("live").plan(*overrides, "cache.enabled=false").students
    assert execute(live_run.spec) is None
    (live,) = bench.elsewhere("live").students()
    read, calls = CacheEntry.read, []

    def interrupted(entry, rows, device):
        calls.append(rows)
        if len({tuple(rows) for rows in calls}) == 5:
            raise KeyboardInterrupt
        return read(entry, rows, device)

    (run,) = bench.plan(*overrides).students
    with monkeypatch.context() as patch:
        patch.setattr(CacheEntry, "read", interrupted)
        if method == "ckd":  # through the whole command once: that costs as much as the run
            assert bench.attempt(*overrides).status == 130
        else:
            with pytest.raises(KeyboardInterrupt):
                execute(run.spec)
    assert execute(run.spec) is None
    assert "resuming after step 4" in bench.capture.readouterr().out
    (cached,) = bench.students()
    assert cached.result["id"] == live.result["id"]
    assert (cached.result["teacher_cached"], live.result["teacher_cached"]) == (True, False)
    assert cached.values("train/loss") == pytest.approx(live.values("train/loss"), rel=2e-4)
    assert_close(cached.predictions()["logits"], live.predictions()["logits"], atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        "task=squad_v2 method=ckd",
        "task=squad method=tinybert",
        "task=glue/stsb method=fsd padding=include",
        "method=minilm padding=include",
    ],
)
def test_summaries_of_spans_scores_and_counted_pads_come_back_whole(bench, toys, overrides):
    fine_tuned = ("teacher=bert_base", f"teacher.checkpoint={toys.teacher}", *overrides.split())
    bench.launch(*fine_tuned, "train.max_steps=1")
    with set_up(bench, toys, *fine_tuned, ON) as setup:
        parts = [term for term in setup.objective.terms if term.needs.teacher]
        batch = Batch(torch.tensor([7, 0, 11, 3]), None)
        cached, live = (
            source.summaries(parts, batch) for source in (setup.teacher.cached, setup.teacher.live)
        )
    assert_close(pytree.tree_leaves(cached), pytree.tree_leaves(live), atol=1e-4, rtol=1e-4)


def test_a_sweep_fills_it_once_before_any_student_and_never_loads_the_teacher_again(bench, ready, loads):
    out = bench.launch("-m", *ready, "method=ckd,fsd", "temperature=2,3", "seed=0,1").out
    assert out.rindex("now cached") < out.index("Student run")
    assert loads[2:] == ["student"] * 8
    assert len(files(bench)) == 6  # logits, CKD's two relations, and FSD's three
    bench.launch(*ready, "method=ckd", "lambda_wr=3")
    assert loads[10:] == ["student"]


def test_its_contents_depend_on_neither_seed_nor_batch_size(bench, ready):
    other = bench.elsewhere("other")
    bench.launch(*ready, "method=fcd"), other.launch(*ready, "method=fcd", "seed=5", "batch_size=7")
    first, second = ({path.name: path.read_bytes() for path in files(own)} for own in (bench, other))
    assert first
    assert first == second


def test_it_stores_no_padding(bench, toys):
    with set_up(bench, toys, ON, "method=mse") as setup:
        tokens = setup.teacher.live.inputs.lengths.sum()
    assert [path.stat().st_size for path in files(bench)] == [4 * (32 * tokens + 48)]


@pytest.mark.parametrize("change", ["weights", "tokenizer", "max_length", "data", "precision", "layers"])
def test_a_changed_input_misses_it(bench, toys, tmp_path, change):
    teacher = shutil.copytree(toys.ready, tmp_path / "teacher")
    data = shutil.copytree(toys.data, tmp_path / "data")
    overrides = [ON, f"teacher.checkpoint={teacher}", f"data_dir={data}", "method=pkd"]
    set_up(bench, toys, *overrides)
    assert "now" not in set_up(bench, toys, *overrides).cache_note
    if change == "weights":
        tiny.save_fine_tuned(teacher, ["negative", "positive"], seed=1)
    elif change == "tokenizer":
        (teacher / "tokenizer.json").write_text(
            (teacher / "tokenizer.json").read_text().replace("lovely", "nice")
        )
    elif change == "data":
        train = data / "glue/SST-2/train.tsv"
        train.write_text(train.read_text().replace("film", "plot", 1))
    more = {
        "max_length": "max_length=8",
        "precision": "hardware.precision=bf16",
        "layers": "terms.pkd.layers=[[1,1]]",
    }
    assert "now cached" in set_up(bench, toys, *overrides, more.get(change, ON)).cache_note


def test_summaries_of_other_centroids_are_not_used(bench, toys):
    overrides = (ON, "method=fsd", "gamma_g=5", "memory_size=5")
    set_up(bench, toys, *overrides)
    (centroids,) = bench.output_dir.glob("cache/prepared/*")
    centroids.unlink()  # the same ones are built again
    assert "now" not in set_up(bench, toys, *overrides).cache_note
    write_checked(centroids, save({"value": load(read_checked(centroids))["value"].flip(0)}))
    assert "now cached" in set_up(bench, toys, *overrides).cache_note


@pytest.mark.parametrize(
    "damage", ["truncated", "emptied", "flipped", "zeroed", "half written", "another entry"]
)
def test_a_damaged_entry_is_rebuilt_and_never_used(bench, ready, damage):
    overrides = (*ready, "method=mse")
    expected = bench.elsewhere("clean").train(*overrides)
    bench.launch(*overrides, "seed=1")
    (path,) = files(bench)
    good = path.read_bytes()
    if damage == "another entry":
        bench.launch(*overrides, "terms.mse.layers=[[2,3]]")
        (other,) = files(bench) - {path}
        other.replace(path)
    else:
        half = len(good) // 2
        flipped = good[:half] + bytes([good[half] ^ 1]) + good[half + 1 :]
        path.write_bytes(
            {"truncated": good[:half], "emptied": b"", "zeroed": bytes(len(good))}.get(damage, flipped)
        )
        if damage == "half written":
            path.rename(path.with_suffix(".part"))
    assert same_weights(bench.train(*overrides), expected)
    assert files(bench) == {path}
    assert path.read_bytes() == good


def test_a_second_process_waits_for_the_one_that_fills_it(bench, start, ready, monkeypatch):
    others = []

    def fill_once_the_other_waits(*arguments):
        others.append(start(*ready, "method=fcd", "seed=0"))
        until(lambda: "Waiting for process" in others[0].output)
        fill(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(source, "fill", fill_once_the_other_waits)
        assert "now cached" in bench.launch(*ready, "method=fcd", "seed=1").out
    (other,) = others
    assert other.wait() == 0, other.output
    assert "the teacher's summaries are cached" in other.output
    (waited,) = (run for run in bench.students() if run.result["seed"] == 0)
    assert same_weights(waited, bench.elsewhere("alone").train(*ready, "method=fcd"))


@pytest.mark.parametrize("when", ["before", "while filling"])
def test_a_full_disk_falls_back_to_the_live_teacher(bench, ready, monkeypatch, when):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if when == "before":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    else:
        monkeypatch.setattr(os, "pwrite", no_space)
    out = bench.launch(*ready, "method=mse").out
    assert (
        "the teacher runs live: " + ("the disk has 1.0 kB" if when == "before" else "its cache cannot") in out
    )
    assert not files(bench)
    assert same_weights(
        bench.students()[0], bench.elsewhere("live").train(*ready, "method=mse", "cache.enabled=false")
    )


@pytest.mark.parametrize(
    ("override", "why"),
    [
        ("cache.budget_gb=1e-7", "over cache.budget_gb"),
        ("train.max_steps=2", "shorter than one pass"),
        ("method=reptile", "it learns"),
    ],
)
def test_where_it_does_not_pay_the_run_says_why(bench, toys, override, why):
    assert why in set_up(bench, toys, ON, override).cache_note
    assert not files(bench)


def test_a_teacher_that_sees_its_pads_runs_live(bench, toys, tmp_path):
    model = tiny.classifier("mobilebert", id2label={0: "negative", 1: "positive"})
    model.get_input_embeddings().weight.data[0] = 1  # the pad's, as pre-training leaves it
    setup = set_up(
        bench, toys, ON, "method=mse", f"teacher.checkpoint={tiny.save(model, tmp_path / 'mobile')}"
    )
    assert "depends on its padding" in setup.cache_note


def test_the_budget_pushes_out_the_longest_unused_but_never_one_in_use(bench, toys):
    def cache(layer):
        return set_up(
            bench, toys, ON, "method=mse", f"terms.mse.layers=[[1,{layer}]]", "cache.budget_gb=1.4e-4"
        )

    for layer in (1, 2, 1, 3):  # two fit
        with cache(layer):
            pass
    with cache(1) as first, cache(3) as third:
        assert "now" not in first.cache_note + third.cache_note
        assert "other runs are using" in cache(2).cache_note
        assert "Kept 2 entries" in bench.call("cache", "--clear", "--output-dir", bench.output_dir).out


def test_the_command_lists_and_clears_it(bench, ready):
    bench.launch(*ready, "method=ckd")
    listing = bench.call("cache", "--output-dir", bench.output_dir).out
    assert "glue/sst2" in listing
    assert "0,2,4" in listing
    assert "Removed 3 entries" in bench.call("cache", "--clear", "--output-dir", bench.output_dir).out
    assert not list((bench.output_dir / "cache/teacher").iterdir())


def test_a_users_summary_that_depends_on_the_seed_is_not_shared_between_seeds(bench, toys):
    notes = [set_up(bench, toys, ON, *adding("Sketch"), f"seed={seed}").cache_note for seed in (0, 1, 0)]
    assert ["now cached" in note for note in notes] == [True, True, False]


@pytest.mark.parametrize(("option", "why"), [("trained=true", "parameters"), ("cap=8", "shape")])
def test_a_users_summary_that_cannot_be_stored_runs_live(bench, toys, option, why):
    assert why in set_up(bench, toys, ON, *adding("Sketch"), f"+terms.sketch.{option}").cache_note


def test_without_file_locks_it_is_filled_and_kept_while_in_use(bench, toys, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, unsupported)
    with set_up(bench, toys, ON, "method=mse") as first:
        assert "now cached" in first.cache_note
        (entry,) = CacheDir(bench.output_dir / "cache").entries()
        with set_up(bench, toys, ON, "method=mse") as second:
            assert second.teacher.cached
        assert not entry.remove()
    assert entry.remove()
    assert not files(bench)
    assert not list(bench.output_dir.glob("locks/**/*.lease"))


def test_a_user_on_another_node_keeps_an_entry_until_its_heartbeats_end(tmp_path):
    cache_dir = CacheDir(tmp_path / "cache")
    cache_dir.folder.mkdir(parents=True)
    (cache_dir.folder / "key.bin").touch()
    with cache_dir.using("key"):
        (lease,) = tmp_path.glob("locks/**/*.lease")
        record = lease.read_text()
    lease.write_text(record.replace(socket.gethostname(), "node7").replace(str(os.getpid()), "99999999"))
    (entry,) = cache_dir.entries()
    assert not entry.remove()
    os.utime(lease, (0, time.time() - LEASE_SECONDS - 1))
    assert entry.remove()
    assert not lease.exists()
