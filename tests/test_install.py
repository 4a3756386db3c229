import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, finish, rows, start


@pytest.mark.slow
def test_the_wheel_alone_trains_and_runs_its_tools(tmp_path, job):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    only_the_wheel = {"PYTHONPATH": str(tmp_path / "site")}
    (tmp_path / "site/seqtrain/recipes/translation.yaml").rename(
        tmp_path / "site/seqtrain/recipes/in_wheel.yaml"
    )
    finish(
        start(
            "+recipe=in_wheel", *job[1:], "train.max_updates=1", "run.dir=run", env=only_the_wheel
        )
    )
    assert len(rows("run")) == 2
    finish(start("tool", "encode_corpus", "+recipe=in_wheel", *job[1:], env=only_the_wheel))
