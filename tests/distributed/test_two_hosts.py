import time

import psutil
import pytest

from tests.support import assert_same_run, finish, logged_updates, wait_until
from tests.two_hosts import two_hosts, why_unavailable


@pytest.mark.slow
@pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable()))
def test_a_run_survives_a_killed_rank_and_a_cut_link_with_the_losses_of_one(tmp_path, job, cli):
    job = [*job, "train.max_updates=150", "train.valid_every=50", "train.save_every=7"]
    job += ["vocab=sentencepiece", "optim=sgd", "optim.lr=0.01", "model.dropout=0.2"]
    cli(*job, "run.dir=unbroken")
    with two_hosts(tmp_path) as hosts:
        nodes = [hosts.torchrun(host, [*job, "run.dir=run"]) for host in range(2)]
        try:
            wait_until(lambda: logged_updates("run") > 20, nodes[0])
            (rank,) = psutil.Process(nodes[1].pid).children()
            rank.kill()
            wait_until(lambda: logged_updates("run") > 60, nodes[0])
            with hosts.link_cut():
                time.sleep(10)
                assert logged_updates("run") < 150
            for node in nodes:
                finish(node)
        finally:
            for node in nodes:
                node.terminate()
    log = (tmp_path / "run/train.log").read_text()
    assert "2 ranks" in log and "resuming after update" in log
    assert all(any((tmp_path / f"cache-{host}").iterdir()) for host in range(2))
    assert_same_run("run", "unbroken", tolerance=1e-4)
