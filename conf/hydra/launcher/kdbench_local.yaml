# A queue of device slots. Its settings are under `hardware`.
_target_: hydra_plugins.kdbench_launchers.KdbenchLocalLauncher
