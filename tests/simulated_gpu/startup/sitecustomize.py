"""Python runs this first when its folder is on PYTHONPATH."""

import ctypes
import os

ctypes.CDLL(os.environ["SIMULATED_GPU_SHIM"])

from tests.simulated_gpu.runtime import install  # noqa: E402 (the shim goes before torch)

install(os.environ["SIMULATED_GPUS"].split(","))
