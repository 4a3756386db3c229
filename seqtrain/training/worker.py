"""The program that the launcher starts for each rank."""

import os
import sys
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

from seqtrain.allocator import tune_memory
from seqtrain.config.stored import read_config
from seqtrain.distributed.devices import find_hardware
from seqtrain.distributed.launcher import Failure, die_with_launcher, report_failure
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import console, quietly_but_for_warnings
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.train_log import log_file


def main(job: str, folder: RunFolder, flags: list[str]) -> Failure | None:
    from seqtrain.distributed.failures import RestartSmaller, lost_contact, may_pass
    from seqtrain.distributed.group import Parallel
    from seqtrain.training.jobs import JOBS

    try:
        with ExitStack() as stack:
            options = read_config(folder.path, trust=True).config.parallel
            device_type = find_hardware(options).device_type
            parallel = stack.enter_context(Parallel.join(device_type, options.timeout_minutes))
            if parallel.is_main:
                quiet = quietly_but_for_warnings(with_bar="--bar" in flags)
                stack.enter_context(quiet if "--quiet" in flags else console())
                stack.enter_context(log_file(folder))
            JOBS[job](folder, parallel, None)
    except Interrupted as stop:
        return Failure("signal", str(stop.number))
    except (UserError, RunError) as error:
        return Failure("user" if isinstance(error, UserError) else "run", str(error))
    except RestartSmaller as restart:
        return Failure("smaller", str(restart))
    except Exception as error:
        if lost_contact(error):
            return Failure("lost", str(error))
        summary = traceback.format_exception_only(error)[0].strip()
        return Failure("crash" if may_pass(error) else "bug", summary, traceback.format_exc())
    return None


if __name__ == "__main__":
    die_with_launcher()
    tune_memory()
    failure = main(sys.argv[1], RunFolder(Path(sys.argv[2])), sys.argv[3:])
    if failure:
        report_failure(failure)
    with suppress(OSError, AttributeError):  # it may be closed
        sys.stdout.flush()
    os._exit(1 if failure else 0)  # a broken process group can hang an ordinary exit
