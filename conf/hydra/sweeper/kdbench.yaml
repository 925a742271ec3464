# Plans every run first, then launches the teachers and the students in turn, on any launcher.
_target_: hydra_plugins.kdbench_sweeper.KdbenchSweeper
