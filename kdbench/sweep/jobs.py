"""A job is a file with one run's spec. Any launcher can carry its path to any machine."""

from pathlib import Path

from omegaconf import DictConfig


def run_job(config: DictConfig) -> str | None:
    """Hydra's task function. Gives the cause if the run failed."""
    from kdbench.training.execute import execute
    from kdbench.training.spec import RunSpec

    return execute(RunSpec.model_validate_json(Path(config.job.spec).read_bytes()))
