"""The program that the launcher starts for each rank."""

import os
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from seqtrain.config.stored import read_config
from seqtrain.distributed.devices import find_hardware
from seqtrain.distributed.launcher import Failure, die_with_launcher, report_failure
from seqtrain.errors import Interrupted, RunError, UserError
from seqtrain.progress import console
from seqtrain.run.start import log_file
from seqtrain.run_folder import RunFolder


def main(folder: RunFolder, flags: list[str]) -> Failure | None:
    from seqtrain.allocator import tune_memory
    from seqtrain.distributed.failures import RestartSmaller, lost_contact
    from seqtrain.distributed.group import Parallel
    from seqtrain.run.assemble import run_rank

    tune_memory()
    options = read_config(folder.path, trust=True).config.parallel
    try:
        with ExitStack() as stack:
            device_type = find_hardware(options).device_type
            parallel = stack.enter_context(Parallel.join(device_type, options.timeout_minutes))
            if parallel.is_main:
                stack.enter_context(console("--quiet" not in flags))
                stack.enter_context(log_file(folder))
            run_rank(folder, parallel, only_check="--check" in flags)
    except Interrupted as stop:
        return Failure("signal", str(stop.number))
    except (UserError, RunError) as error:
        return Failure("user" if isinstance(error, UserError) else "run", str(error))
    except RestartSmaller as restart:
        return Failure("smaller", str(restart))
    except Exception as error:
        if lost_contact(error):
            return Failure("lost", str(error))
        traceback.print_exc()
        return Failure("crash", traceback.format_exception_only(error)[0].strip())
    return None


if __name__ == "__main__":
    die_with_launcher()
    failure = main(RunFolder(Path(sys.argv[1])), sys.argv[2:])
    if failure:
        report_failure(failure)
    sys.stdout.flush()
    os._exit(1 if failure else 0)  # a broken process group can hang an ordinary exit
