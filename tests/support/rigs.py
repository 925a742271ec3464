"""A planned run, set up as far as its first step, so that a test can look inside."""

from kdbench.training.devices import choose_device
from kdbench.training.material import load_material
from kdbench.training.participants import load_student, load_teacher
from kdbench.training.run import set_up


def rig(bench, toys, *overrides):
    """The step and the timeline, with a ready teacher and no dropout."""
    ready = ("teacher=ready", f"teacher.checkpoint={toys.ready}", "train.dropout=0", "lr=1e-3")
    (run,) = bench.plan(*ready, *overrides).students
    spec, device = run.spec, choose_device(run.spec.context.hardware)
    data = load_material(spec, device)
    teacher = load_teacher(spec, spec.teacher, data, device) if spec.teacher else None
    return set_up(spec, load_student(spec, teacher, data, device), teacher, data)


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(module, before):
    return {name for name, tensor in module.state_dict().items() if not tensor.equal(before[name])}
