# Every key of Hydra's submitit launcher works here. Those under `hardware` win where they are set.
defaults:
  - submitit_slurm

_target_: hydra_plugins.kdbench_launchers.KdbenchSlurmLauncher
submitit_folder: ${hydra.sweep.dir}/slurm
stderr_to_stdout: true
timeout_min: 240
cpus_per_task: 4
max_num_timeout: 100
