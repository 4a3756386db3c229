"""A pretend GPU for a torch without CUDA: tensors that say cuda:0 and hold real CPU values.

It has torch's real CUDA autocast rules, raises when devices are mixed, and counts operators and
host syncs. It has to be set up before torch is imported, so it runs in processes of its own: every
Python that is started with `environment()` has it, and so have the processes that those start.
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CARDS = {"H100": (9, 0), "T4": (7, 5), "V100": (7, 0)}


def why_unavailable():
    if not version("torch").endswith("+cpu"):
        return "the simulated GPU needs a torch without CUDA"
    if not shutil.which("g++"):
        return "the simulated GPU needs a C++ compiler"
    return None


def build_shim():
    torch = Path(importlib.util.find_spec("torch").origin).parent
    ingredients = (HERE / "shim.cpp").read_bytes() + f"{torch} {version('torch')}".encode()
    shim = ROOT / "build" / f"shim-{hashlib.sha256(ingredients).hexdigest()[:16]}.so"
    shim.parent.mkdir(exist_ok=True)
    with FileLock(shim.with_suffix(".lock")):
        if not shim.exists():
            partial = shim.with_suffix(".partial")
            command = [
                "g++", "-std=c++20", "-shared", "-fPIC", HERE / "shim.cpp", "-o", partial,
                f"-I{torch}/include", f"-L{torch}/lib", "-lc10", "-ltorch_cpu",
                f"-Wl,-rpath,{torch}/lib",
            ]  # fmt: skip
            subprocess.run(command, check=True)
            partial.rename(shim)
    return shim


def environment(*cards):
    """The variables that give a new process these cards, such as `"H100", "T4"`."""
    return {
        "SIMULATED_GPUS": ",".join(cards),
        "SIMULATED_GPU_SHIM": str(build_shim()),
        "PYTHONPATH": os.pathsep.join([str(HERE / "startup"), str(ROOT)]),
    }
