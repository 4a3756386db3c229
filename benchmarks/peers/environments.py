"""Give each peer its own virtual environment, on top of the same torch as seqtrain's."""

import subprocess
import sys
import sysconfig
from pathlib import Path

HOME = Path(__file__).parent.parent / ".peers"
# First the peer itself, without dependencies that would replace torch; then what it needs to train.
PACKAGES = {
    "eole": (
        "eole==0.6.4",
        "configargparse pyonmttok pydantic rich six pyahocorasick torch-optimi huggingface_hub "
        "tokenizers ctranslate2 subword-nmt aiohttp fastapi uvicorn waitress pandas requests",
    ),
    "transformers": ("transformers==5.27.1", "transformers==5.27.1 accelerate"),
    "marian": ("pymarian==1.12.42", "tqdm requests huggingface-hub"),
}


def python_of(peer: str) -> Path:
    folder = HOME / peer
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (site,) = folder.glob("lib/python*/site-packages")
        (site / "shared.pth").write_text(sysconfig.get_path("purelib"))
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "--no-deps", PACKAGES[peer][0]], check=True)
        subprocess.run([*install, "--no-warn-conflicts", *PACKAGES[peer][1].split()], check=True)
        (folder / "ready").touch()
    return python
