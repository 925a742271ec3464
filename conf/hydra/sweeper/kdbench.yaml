# Plans every run first, then launches the teachers and the students in turn, on any launcher.
_target_: hydra_plugins.kdbench_sweeper.KdbenchSweeper
params: null   # axes, as for Hydra's own sweeper: `lr: 2e-5,5e-5`
