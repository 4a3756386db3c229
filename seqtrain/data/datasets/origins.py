"""Where the public files are, and their hashes."""

import gzip
import hashlib
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from seqtrain.data.download import WrongFile, fetch, has_hash
from seqtrain.errors import UserError
from seqtrain.store.cache import cache_folder
from seqtrain.store.files import remove

_RAW = "https://raw.githubusercontent.com"
ORIGINS = {
    "multi30k": f"{_RAW}/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a",
    "cmudict-0.7b": f"{_RAW}/bkumardevan07/Transformer-Grapheme-to-Phoneme-Conversion"
    "/b0087c17d9161e2b666adf4e945c966c4390b325/CMU_DATA",
    "sigmorphon2020": f"{_RAW}/sigmorphon/2020/3d9bb3658b6a964ccd127e2a6781665262516bf6",
    "sigmorphon2022": f"{_RAW}/sigmorphon/2022InflectionST"
    "/e96ceb622317930741913ecf3c31604a00aa44a6",
    "sorbian": f"{_RAW}/mariondimarco/WMT22_UnsupVeryLowResMT_Data"
    "/3c71b5147b52adb9c2c8ab752babe53fa6690d5b",
    "stsb": f"{_RAW}/PhilipMay/stsb-multi-mt/30de0dec4ee199b7f42351d3f1a0b19592955385",
}
ARCHIVES = {
    "an4": "https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812",
    "cmu_dog": "https://github.com/festvox/datasets-CMU_DoG/archive"
    "/618a14f27546165859305649aa84e6ac8710bb63",
}


def fetch_public(name: str) -> Path:
    """Fetch a file by its path in a mirror folder."""
    lines = Path(__file__).with_name("SHA256SUMS").read_text().splitlines()
    hashes = {path: sha256 for sha256, path in map(str.split, lines)}
    folder, _, rest = name.partition("/")
    return fetch(f"{ORIGINS[folder]}/{rest}", name, has_hash(hashes[name]))


class Archive:
    """The files in a repository's archive. It has no stable hash, so its content is checked."""

    def __init__(self, name: str) -> None:
        self.files: dict[str, bytes] = {}
        self.path = fetch(f"{ARCHIVES[name]}.tar.gz", f"{name}/{name}.tar.gz", self._unpack)

    def _unpack(self, path: Path) -> None:
        files = {}
        try:
            with gzip.open(path) as unzipped, tarfile.open(fileobj=unzipped) as archive:
                for member in archive:
                    if member.isfile() and (stream := archive.extractfile(member)):
                        files[member.name.partition("/")[2]] = stream.read()
                unzipped.read()  # its checksum comes last
        except (tarfile.TarError, EOFError, OSError, zlib.error):
            raise WrongFile(f"{path} is damaged or cut short. Fetch it again.") from None
        self.files = files

    def verify(self, contents: Iterable[bytes], expected: str) -> None:
        found = hashlib.sha256()
        try:
            for content in contents:
                found.update(hashlib.sha256(content).digest())
        except (KeyError, RuntimeError, ValueError):
            raise self._wrong() from None
        if found.hexdigest() != expected:
            raise self._wrong()

    def _wrong(self) -> UserError:
        if self.path.is_relative_to(cache_folder()):
            remove(self.path.parent)
        return WrongFile(f"{self.path} did not hold the published data. Fetch it again.")
