"""A planned run, set up as far as its first step, so that a test can look inside."""

from kdbench.training.setup import Setup


def set_up(bench, toys, *overrides):
    """With a ready teacher that runs live, and no dropout."""
    ready = ("teacher=ready", f"teacher.checkpoint={toys.ready}", "train.dropout=0", "lr=1e-3")
    (run,) = bench.plan(*ready, "cache.enabled=false", *overrides).students
    return Setup.from_spec(run.spec)


def rig(bench, toys, *overrides):
    """The step and the timeline."""
    setup = set_up(bench, toys, *overrides)
    return setup.attach(setup.load_student())


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(module, before):
    return {name for name, tensor in module.state_dict().items() if not tensor.equal(before[name])}
