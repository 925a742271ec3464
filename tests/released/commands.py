"""The commands that made the released store. They run in the archive's folder."""

SHARED = [
    "output_dir=store",
    "data_dir=data",
    "teacher.checkpoint=teacher",
    "student.checkpoint=student",
    "student.layers=null",
    "teacher.epochs=1",
    "teacher.lr=1e-2",
    "epochs=1",
    "batch_size=16",
    "max_length=32",
    "hardware.device=cpu",
    "hardware.threads=1",
    "wandb.mode=disabled",
    "report.enabled=false",
]
ANGLE = "--config-dir mine +terms.own._target_=own_terms.Angle +terms.own.weight=1"
COMMANDS = [
    "-m method=finetune,kd,ckd,theseus seed=1,2",
    "method=fcd task=glue/stsb",
    "method=kd task=squad max_length=128",
    "method=kd task=table task.train=reviews.csv",
    "method=kd teacher=ready teacher.checkpoint=ready",
    f"method=finetune {ANGLE}",
    "method=finetune --config-dir mine +terms.own._target_=own_terms.Doubled +terms.own.weight=1",
    "method=pkd sweep=staged --config-dir mine",
]
FAILING = "method=kd teacher.lr=1e30 teacher.train.clip=null teacher.batch_size=16"
INTERRUPTED = f"method=fsd memory_size=5 epochs=3 lr=1e-3 select=best {ANGLE}"
