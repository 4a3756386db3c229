import pytest

from seqtrain.cli.main import main
from tests.jobs import job_of
from tests.server.servers import LANGUAGES, in_this_process
from tests.support import toy_job, toy_pairs, write_split


@pytest.fixture(scope="session")
def server(trained, exported):
    """`export` and `run` both turn English into German, which here means capitals."""
    with in_this_process([exported, trained], *LANGUAGES) as running:
        yield running


@pytest.fixture(scope="session")
def zoo(tmp_path_factory, environment):
    """A model of each other kind, barely trained."""
    folder = tmp_path_factory.mktemp("zoo")
    jobs = {name: job_of(name, folder) for name in ("chat", "speech", "unsupervised", "sources")}
    jobs["tagged"] = [key for key in toy_job(folder) if not key.startswith("data.train")]
    for tag in ("2fr", "ar"):
        jobs["tagged"] += write_split(folder, f"corpora.to_{tag}", toy_pairs(20))
        jobs["tagged"] += [f"data.corpora.to_{tag}.tag='{tag}'"]
    jobs["tagged"] += ["data.valid.tag=ar", "data.source_language=en"]
    for name, job in jobs.items():
        assert main([*job, "train.max_updates=2", f"run.dir={folder / name}"]) == 0
    with in_this_process([folder / name for name in jobs]) as running:
        running.folder = folder
        yield running
