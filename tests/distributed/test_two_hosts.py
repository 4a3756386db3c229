import time

import psutil
import pytest

from tests.support import assert_same_run, logged_updates, wait_until
from tests.two_hosts import two_hosts, why_unavailable


def after_resume(log):
    return log.read_text().partition("resuming after update")[2]


@pytest.mark.slow
@pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))
def test_a_run_survives_a_killed_rank_and_a_cut_link_with_the_losses_of_one(tmp_path, job, cli):
    job = [*job, "train.max_updates=150", "train.valid_every=50", "train.save_every=7"]
    job += ["vocab=sentencepiece", "optim=sgd", "optim.lr=0.01", "model.dropout=0.2"]
    cli(*job, "run.dir=unbroken")
    log = tmp_path / "run/train.log"
    with two_hosts(tmp_path) as hosts:
        nodes = [hosts.torchrun(host, [*job, "run.dir=run"]) for host in range(2)]
        wait_until(lambda: logged_updates("run") > 20, nodes[0])
        (rank,) = psutil.Process(nodes[1].pid).children()
        rank.kill()
        # The first attempt may have got far before the kill, so its updates prove no restart.
        wait_until(lambda: "train, update" in after_resume(log), nodes[0])
        wait_until(lambda: logged_updates("run") > 60, nodes[0])
        with hosts.link_cut():
            time.sleep(10)
            assert logged_updates("run") < 150
        assert [node.wait(240) for node in nodes] == [0, 0]
    assert "2 ranks" in log.read_text()
    assert all(any((tmp_path / f"cache-{host}").iterdir()) for host in range(2))
    assert_same_run("run", "unbroken", tolerance=1e-4)
