"""Kill a run at many random moments, and check that it ends exactly as an unbroken one."""

import argparse
import random
import signal
import tempfile
import time
from pathlib import Path

from tests.support import assert_same_run, finish, logged_updates, start, toy_job, wait_until

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=50)
parser.add_argument("--devices", type=int, default=1)
options = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    folder, chance, updates = Path(name), random.Random(0), 30 * options.kills
    job = [
        *toy_job(folder, train=300), "model.dropout=0.2", f"train.max_updates={updates}",
        "train.save_every=3", "train.valid_every=20", f"parallel.devices={options.devices}",
    ]  # fmt: skip
    run, during_saves = folder / "run", 0
    finish(start(*job, f"run.dir={folder / 'unbroken'}"))
    for number, update in enumerate(sorted(chance.sample(range(1, updates - 100), options.kills))):
        update = max(update, logged_updates(run) + 1)
        process = start(*job, f"run.dir={run}")
        wait_until(lambda at=update: logged_updates(run) >= at, process)
        time.sleep(chance.random() / 20)
        process.kill()
        finish(process, -signal.SIGKILL)
        during_saves += any(run.glob("**/*.partial"))
        print(f"kill {number + 1} after update {logged_updates(run)}", flush=True)
    finish(start("resume", run))
    assert_same_run(run, folder / "unbroken")
    print(
        f"{options.kills} kills, {during_saves} of them during a save: each of {updates:,} updates "
        "is recorded once, and losses and weights equal the unbroken run's bit for bit."
    )
