"""Times a whole training step, packed and padded, on the same batches.

python scripts/measure_packing.py [OVERRIDES]
"""

import statistics
import sys
import time

from kdbench.sweep.plan import plan
from kdbench.training.devices import choose_device
from kdbench.training.material import load_material
from kdbench.training.participants import load_student, load_teacher
from kdbench.training.run import set_up

STEPS = 12  # after one to warm up


def main(overrides: list[str]) -> None:
    """A teacher that is to be fine-tuned must have finished."""
    (run,) = plan(overrides).students
    spec, device = run.spec, choose_device(run.spec.context.hardware)
    data = load_material(spec, device)
    teacher = load_teacher(spec, spec.teacher, data, device) if spec.teacher else None
    student = load_student(spec, teacher, data, device)
    step, timeline = set_up(spec, student, teacher, data)

    seconds: dict[bool, list[float]] = {True: [], False: []}
    for number in range(STEPS + 1):
        for pack, times in seconds.items():  # in turn, so that a change in the machine's load hits both
            for model in filter(None, (student, teacher)):
                model.network.pack = pack
            started = time.perf_counter()
            step(timeline.at(number))["loss"].item()
            times.append(time.perf_counter() - started)
    packed, padded = (statistics.fmean(times[1:]) for times in seconds.values())
    print(f"padded {padded:.3f} s, packed {packed:.3f} s a step: {padded / packed:.2f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1:])
