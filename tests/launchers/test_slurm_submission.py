"""What is submitted, and in which environment. None of it needs a cluster."""

import json
import random
from dataclasses import replace

import pytest

from kdbench.errors import UserError
from kdbench.launchers.sbatch import Sbatch, environment_for, lacks_room
from kdbench.launchers.slurm_request import request
from kdbench.launchers.slurm_window import Limits, top_up
from kdbench.runs.slurm_queue import QueueEntry, Submission, Submissions, query_environment
from kdbench.runs.store import Store
from kdbench.training.settings import Cluster, Slots


def submitted(alive, lane="a", width=4, listed=None):
    return Submission("name", "1", [], list(range(alive)), listed or alive, lane, width)


@pytest.mark.parametrize(
    ("tasks", "largest", "parallel"), [(1, 4, 9), (9, 4, 7), (9, 2, 2), (2500, 1001, 256)]
)
def test_arrays_stay_under_both_limits(tasks, largest, parallel):
    arrays = top_up(tasks, [], Limits(parallel, largest, 10_000))
    assert sum(array.tasks for array in arrays) == tasks
    assert all(1 <= array.tasks <= largest and array.width >= 1 for array in arrays)
    assert sum(width for _, width in {(array.lane, array.width) for array in arrays}) == parallel


@pytest.mark.parametrize(
    ("tasks", "limits"),
    [(18_240, Limits(256, 1001, 10_000)), (3000, Limits(7, 100, 300)), (200, Limits(256, 4, 20))],
)
def test_a_long_wave_keeps_its_limits_and_its_places_busy(tasks, limits):
    """Played through by SLURM's rules, with runs of unequal length."""
    draw, arrays, running, waiting, load = random.Random(0), [], [], tasks, []
    while waiting or arrays:
        for array in top_up(waiting, arrays, limits):
            arrays.append(submitted(array.tasks, array.lane, array.width))
            waiting -= array.tasks
        assert sum(len(array.alive) for array in arrays) <= limits.window <= limits.records / 2
        firsts = {array.lane: array for array in reversed(arrays)}  # the others wait for these
        running = [array for array in firsts.values() for _ in range(min(array.width, len(array.alive)))]
        assert len(running) <= limits.parallel
        load += [len(running)] if waiting else []
        for array in running:
            if draw.random() < 0.2:
                array.alive.pop()
        arrays = [replace(array, listed=len(array.alive)) for array in arrays if array.alive]
    assert sum(load) / len(load) > 0.95 * min(limits.parallel, limits.window)


def test_ended_jobs_that_slurm_remembers_count_against_the_share():
    assert [array.tasks for array in top_up(100, [submitted(0, listed=7)], Limits(4, 100, 20))] == [3]
    assert top_up(100, [submitted(0, listed=10)], Limits(4, 100, 20)) == []


def test_a_relaunch_with_a_lower_max_parallel_waits_for_the_wider_arrays():
    assert top_up(5, [submitted(9, width=4)], Limits(2, 100, 10_000)) == []


def test_the_records_of_the_first_release_are_read(tmp_path):
    (submissions := Submissions(Store(tmp_path))).folder.mkdir(parents=True)
    (submissions.folder / "kdbench-old.json").write_text(json.dumps([["a", "b"], ["c"]]))
    states = enumerate(["RUNNING", "COMPLETED"])
    (array,) = submissions.listed(
        {("kdbench-old", i): QueueEntry(f"7_{i}", state, "") for i, state in states}
    )
    assert (array.job_id, array.places()) == ("7", dict.fromkeys("ab", ("kdbench-old", 0)))
    assert [new.width for new in top_up(9, [array], Limits(3, 100, 10_000)) if new.lane != array.lane] == [2]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("allocation failure: Resource temporarily unavailable", True),
        ("Batch job submission failed: MaxJobCount limit reached", True),
        ("error: QOSMaxSubmitJobPerUserLimit", True),
        ("error: AssocMaxSubmitJobLimit", True),
        ("error: AssocGrpSubmitJobsLimit", True),
        ("error: MaxSubmitJobsPerAccount", True),
        ("QOSMaxWallDurationPerJobLimit Job violates accounting/QOS policy (job submit limit, ...)", False),
        ("invalid partition specified: nope", False),
    ],
)
def test_a_limit_on_the_number_of_jobs_is_told_from_other_refusals(words, expected):
    assert lacks_room(UserError(words)) is expected


def test_only_what_would_change_the_request_leaves_the_environment():
    script = "#!/bin/bash\n#SBATCH --partition=gpu\n#SBATCH --mem=8G\n#SBATCH --time=9\n#SBATCH --requeue\n"
    kept = ("PATH", "SLURM_CONF", "SLURM_JWT", "SBATCH_ACCOUNT", "SBATCH_WCKEY", "SUBMITIT_PREEMPT_SIGNAL")
    habits = ("PARTITION", "MEM_PER_CPU", "TIMELIMIT", "NO_REQUEUE", "JOB_NAME", "GRES", "WAIT", "ARRAY_INX")
    allocation = ("SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SLURM_ARRAY_JOB_ID", "SRUN_DEBUG")
    names = (*kept, *(f"SBATCH_{name}" for name in habits), *allocation, "CUDA_VISIBLE_DEVICES")
    assert tuple(environment_for(script, dict.fromkeys(names, "1"))) == kept


def test_queries_see_every_job_of_the_cluster_that_is_submitted_to():
    kept = {"SLURM_CONF": "here", "SBATCH_CLUSTERS": "far"}
    filters = {"SQUEUE_ACCOUNT": "lab", "SINFO_PARTITION": "gpu"}
    assert query_environment(kept | filters) == kept | {"SLURM_CLUSTERS": "far"}


@pytest.mark.parametrize(
    ("cpus", "runs", "is_shared", "cores", "threads"),
    [
        (None, 1, True, 4, 4),
        (None, 6, True, 6, 1),
        (8, 3, True, 8, 2),
        (8, 3, False, 8, 8),
        (1, 2, True, 1, 1),
    ],
)
def test_runs_on_one_gpu_divide_the_jobs_cores(cpus, runs, is_shared, cores, threads):
    launcher = dict.fromkeys(("gres", "gpus_per_node", "setup", "mem_gb"))
    launcher |= {"cpus_per_task": 4, "timeout_min": 240, "signal_delay_s": 120, "additional_parameters": {}}
    asked = request(launcher, Cluster(cpus=cpus, gpus=1), Slots(runs_per_gpu=runs), is_shared)
    assert (asked["cpus_per_task"], asked["gres"]) == (cores, "gpu:1")
    assert f"OMP_NUM_THREADS={threads} " in asked["setup"][0]


def test_an_array_waits_for_its_lane_besides_what_the_user_named():
    array = Sbatch({"additional_parameters": {"dependency": "afterok:1"}}).as_array("name", 2, ["5", "6"])
    assert array.parameters["additional_parameters"] == {"dependency": "afterok:1,afterany:5:6"}
