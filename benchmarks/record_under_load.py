"""Records the bundled speed series: training on one core, which stress-ng shares at a changing load.

python -m benchmarks.record_under_load FOLDER [SECONDS]
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from emu.studies.lone_task import task_of
from emu.studies.recording import record
from emu.traces.draft import refuse_to_overwrite, save
from emu.traces.sensors import find_sensors

# Each step's stress-ng workers and the load of each, in percent.
SERIES = {
    "mlp-ramp": ("mlp", [(0, 0), (1, 20), (1, 40), (1, 70), (1, 100), (2, 100), (1, 50), (0, 0)]),
    "cnn-bursts": ("cnn", [(0, 0), (2, 100), (0, 0), (1, 60), (1, 10), (3, 100), (1, 30), (1, 100)]),
}


def stress(steps, step_s):
    for workers, load in steps:
        end_s = time.perf_counter() + step_s
        if workers:
            command = ["stress-ng", "--quiet", "--cpu", str(workers), "--cpu-load", str(load), "--cpu-load-slice", "20"]
            with subprocess.Popen(
                [*command, "--cpu-method", "matrixprod", "--timeout", str(int(step_s) + 2)]
            ) as process:
                time.sleep(step_s)
                process.terminate()
        time.sleep(max(end_s - time.perf_counter(), 0))


def main(folder, duration_s=32.0):
    subprocess.run(["stress-ng", "--version"], check=True)
    refuse_to_overwrite([folder / f"{name}.csv" for name in SERIES], force=False)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name, (model, steps) in SERIES.items():
        task, step_s = task_of({"data": "digits", "model": model}), duration_s / len(steps)
        record(task, 0.2, 0.2, 1)  # so that the load's first step meets warm caches
        load = threading.Thread(target=stress, args=(steps, step_s))
        load.start()
        draft = record(task, duration_s, duration_s / 128, 1, find_sensors())
        load.join()
        loads = ", ".join(f"{workers} x {percent}%" if workers else "none" for workers, percent in steps)
        draft.about |= {"note": f"stress-ng on the same core, {step_s:g} s each: {loads}"}
        print("Wrote", *save({None: draft}, folder / f"{name}.csv"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(float, sys.argv[2:]))
