"""A run that starts from a trained model never saves a worse one."""

import pytest
import torch
from safetensors.torch import load_file

from seqtrain.config.stored import read_config
from tests.support import assert_same_run, rows, toy_pairs, write_split


@pytest.fixture
def adapting(tmp_path, trained):
    """The new domain writes its words twice."""
    new = [(source, f"{target} {target}") for source, target in toy_pairs(70, 7, longest=1)]
    return [
        "+recipe=translation", f"train.init_from={trained}", "decode.beam_size=1",
        *write_split(tmp_path, "train", new[:60]),
        *write_split(tmp_path, "valid_sets.old", toy_pairs(10, 1)),
        *write_split(tmp_path, "valid_sets.new", new[60:]),
    ]  # fmt: skip


def test_automatic_values_are_gentle_and_the_last_lines_compare(tmp_path, adapting, cli):
    log = cli(*adapting, "train.best_by=new/loss", "run.dir=run").err
    config = read_config(tmp_path / "run").config
    assert config.train.max_epochs == 3 and config.optim.lr < 4e-4
    assert [row["update"] for row in rows("run")[:2]] == [0, 0]
    assert rows("run", "train")[0]["update"] == rows("run", "valid")[-1]["update"]
    before, after = (row["loss"] for row in rows("run", "valid")[1::2])
    old, new, done = log.splitlines()[-3:]
    assert "valid/old, before and after" in old and f"loss {before:.4g} to {after:.4g}" in new
    assert "did not help" not in log and "from update 0" not in done
    assert not (tmp_path / "run/checkpoints/update-00000000").exists()


@pytest.mark.slow
def test_the_starting_model_wins_if_training_only_harms(tmp_path, trained, adapting, cli, crash):
    job = [*adapting, "optim.lr=3e-2", "train.max_updates=12", "train.valid_every=4"]
    log = cli(*job, "run.dir=run").err
    assert "training did not help" in log and "The best model, from update 0" in log
    start = load_file(trained / "model/model.safetensors")
    torch.testing.assert_close(load_file("run/model/model.safetensors"), start, rtol=0, atol=0)
    crash(2, *job, "run.dir=broken")
    assert "resuming after update 0" in cli("resume", "broken").err
    assert_same_run("broken", "run")
