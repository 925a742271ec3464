"""When a term counts as changed, and when two terms count as two."""

import importlib
import json
import shutil
import sys

import pytest

from kdbench.losses import matching
from kdbench.runs.identity import first_parts
from kdbench.terms.catalog import locate
from kdbench.terms.matching import HiddenMse, Patient
from kdbench.terms.source import first_release_digest, source_digest
from kdbench.terms.states import StatesTerm

TERM = """{top}
from kdbench import Needs, Term

class Size(Term):
    needs = Needs(teacher=False)

    def forward(self, student, summary, batch):
        {inside}
        return student.logits.abs().mean() ** POWER
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Writes files into a folder of the user's, and forgets its modules as a new process would."""
    folder = tmp_path / "mine"
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def write(files, is_new_process=True):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        if is_new_process:
            reset_state()
        return folder

    def reset_state():
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]
        importlib.import_module("kdbench.terms.user_modules")._FINDER.awaited.clear()
        importlib.invalidate_caches()

    yield write
    reset_state()


def term(top="POWER = 1", inside="pass"):
    return TERM.format(top=top, inside=inside)


def using(target):
    return "method=finetune", f"+terms.own._target_={target}", "+terms.own.weight=1"


def test_a_raised_version_changes_the_digests_that_depend_on_it_and_no_other(mine, monkeypatch):
    mine(
        {
            "my_heir.py": "from kdbench.terms.matching import HiddenMse\nclass Heir(HiddenMse): pass",
            "my_caller.py": term("from kdbench.losses import hidden_mse"),
            "my_plain.py": term(),
        }
    )
    terms = [HiddenMse, Patient, *map(locate, ("my_heir.Heir", "my_caller.Size", "my_plain.Size"))]
    before = list(map(source_digest, terms))
    for owner, name, expected in [
        (HiddenMse, "version", [True, False, True, False, False]),
        (StatesTerm, "version", [True, True, True, False, False]),
        (matching, "VERSION", [False, False, True, True, False]),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, 2, raising=False)
            assert [source_digest(own) != old for own, old in zip(terms, before, strict=True)] == expected


@pytest.mark.parametrize(
    ("source", "helper"),
    [
        (term("from my_helper import POWER"), "my_helper.py"),
        (term("from my_helper import *"), "my_helper.py"),
        (term("from my_between import POWER"), "my_helper.py"),
        (term("", "from my_helper import POWER"), "my_helper.py"),
        (term("from my_package.deep.values import POWER"), "my_package/deep/values.py"),
        (term("", "from my_package.deep.values import POWER"), "my_package/deep/values.py"),
        (term("from my_relative import POWER"), "my_relative/values.py"),
    ],
    ids=["constant", "star", "indirect", "late", "nested", "late and nested", "relative"],
)
def test_a_users_digest_covers_each_module_that_it_imports_as_loaded(mine, source, helper):
    others = {"my_between.py": "from my_helper import POWER", "my_unused.py": "POWER = 1"}
    others["my_relative/__init__.py"] = "from .values import POWER"
    mine({"my_term.py": source, helper: "POWER = 1", **others})
    first = locate("my_term.Size")
    mine({helper: "POWER = 2"}, is_new_process=False)  # of the same size, and within the second
    digest = source_digest(first)
    assert importlib.import_module(helper.removesuffix(".py").replace("/", ".")).POWER == 1

    mine({})
    assert source_digest(locate("my_term.Size")) != digest
    assert importlib.import_module(helper.removesuffix(".py").replace("/", ".")).POWER == 2
    mine({helper: "POWER = 1", "my_unused.py": "POWER = 2"})
    assert source_digest(locate("my_term.Size")) == digest


def test_an_edit_during_a_run_makes_it_stale(bench, mine):
    folder = mine({"my_helper.py": "POWER = 1"})
    edits = f"open({str(folder / 'my_helper.py')!r}, 'w').write('POWER = 3')"
    mine({"my_term.py": term("from my_helper import POWER", edits)})
    before = bench.train(*using("my_term.Size")).result
    mine({})
    assert "own has changed" in bench.launch(*using("my_term.Size")).err
    bench.launch(*using("my_term.Size"), "force=stale")
    (after,) = (run.result for run in bench.students())
    assert (after["id"], after["weights_digest"] != before["weights_digest"]) == (before["id"], True)


def test_classes_of_one_name_are_two_terms_and_a_moved_file_is_one(bench, mine):
    def ids(bench, target, *more):
        return [run.spec.id for run in bench.plan(*using(target), *more).students]

    mine({"my_first.py": term(), "my_second.py": term("POWER = 3")})
    first, second = (bench.train(*using(f"my_{name}.Size")) for name in ("first", "second"))
    assert first.result["weights_digest"] != second.result["weights_digest"]
    both = [first.result["id"], second.result["id"]]
    assert ids(bench.elsewhere("together"), "my_first.Size,my_second.Size") == both
    (other_seed,) = bench.plan(*using("my_second.Size"), "seed=1").students
    assert other_seed.spec.seedless_id == second.result["seedless_id"]

    # As in a store of the first release, which kept no record of the names.
    shutil.rmtree(second.folder), shutil.rmtree(bench.output_dir / "terms")
    assert ids(bench, "my_second.Size", "seed=1,0") == [other_seed.spec.id, both[1]]

    # Launches that have not begun, as in a cluster's queue.
    queued = bench.elsewhere("queued")
    assert [*ids(queued, "my_first.Size"), *ids(queued, "my_second.Size")] == both

    (mine({"my_moved.py": term()}) / "my_first.py").unlink()
    later, stored = bench.plan(*using("my_moved.Size"), "seed=1,0").students
    assert (later.spec.seedless_id, stored.spec.id) == (first.result["seedless_id"], both[0])
    mine({"my_moved.py": term("POWER = 5")})
    assert ids(bench, "my_moved.Size") == both[:1]


def test_packages_that_differ_only_in_a_constant_are_two_terms_in_the_first_releases_store(bench, mine):
    for name, power in (("my_one", 1), ("my_two", 3)):
        mine({f"{name}/loss.py": term("from .values import POWER"), f"{name}/values.py": f"POWER = {power}"})
    run = bench.train(*using("my_one.loss.Size"))
    earlier = {"term_sources": first_parts(run.result["term_sources"])}
    (run.folder / "result.json").write_text(json.dumps(run.result | earlier))
    shutil.rmtree(bench.output_dir / "terms")
    mine({})
    assert [bench.plan(*using(f"my_{name}.loss.Size")).students[0].state for name in ("two", "one")] == [
        "new",
        "done",
    ]


def test_a_digest_does_not_depend_on_which_of_a_packages_modules_are_loaded(mine):
    files = {f"my_package/{name}.py": term(f"import my_package.values  # {name}") for name in ("one", "two")}
    mine({"my_package/__init__.py": "", "my_package/values.py": "", **files})
    alone = locate("my_package.one.Size")
    digest, released = source_digest(alone), first_release_digest(alone)
    mine({})
    locate("my_package.two.Size")
    beside = locate("my_package.one.Size")
    assert source_digest(beside) == digest == released != first_release_digest(beside)


def test_a_users_class_never_passes_for_the_built_in_one_of_its_name(bench, mine):
    mine({"my_term.py": term().replace("Size", "LogitMse").replace("teacher=False", "")})
    assert len(bench.plan(*using("my_term.LogitMse,logit_mse")).students) == 2


PLUGINS = """
def score(labels, predictions):
    return {}

def warmup(progress):
    return progress
"""


@pytest.mark.parametrize(
    "key",
    [
        "+train.metrics.mine._target_={}.score",
        "+teacher.train.metrics.mine._target_={}.score",
        "+terms.soft.weight_schedule={}.warmup",
    ],
)
def test_plugins_of_one_name_are_two_and_a_moved_file_is_one(bench, mine, key):
    def planned(module):
        return bench.plan(key.format(module)).students[0].spec.id

    mine({"my_first.py": PLUGINS.format(1), "my_second.py": PLUGINS.format(2)})
    first = bench.train(key.format("my_first")).result["id"]
    second, built_in = planned("my_second"), bench.plan("+terms.soft.weight_schedule=warmup").students[0]
    assert len({first, second, built_in.spec.id}) == 3
    shutil.rmtree(bench.output_dir / "terms")  # the stored runs still say whose the name is
    assert (planned("my_second"), planned("my_first")) == (second, first)
    (mine({"my_moved.py": PLUGINS.format(1)}) / "my_first.py").unlink()
    assert (planned("my_moved"), planned("my_second")) == (first, second)


def test_a_module_that_raises_is_refused_whatever_keys_its_term_has(bench, mine):
    mine({"my_broken.py": "POWER = missing"})
    assert "'missing' is not defined" in bench.refusal(*using("my_broken.Size"), "+terms.own.parameter_lr=1")
    assert "raises NameError" in bench.refusal("+train.callbacks.own._target_=my_broken.Mine")
