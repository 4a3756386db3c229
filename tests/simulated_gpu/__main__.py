"""Run a command on simulated GPUs: python -m tests.simulated_gpu H100,H100 make gpu-check"""

import os
import sys

from tests.simulated_gpu import environment, why_unavailable

if reason := why_unavailable():
    sys.exit(reason)
cards, *command = sys.argv[1:]
os.execvpe(command[0], command, {**os.environ, **environment(*cards.split(","))})
