"""What a release has offered or stored keeps working."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from seqtrain.store.files import FORMAT
from tests.release import public, runs
from tests.support import rows

STORED = sorted(Path(__file__).parent.glob("format-*/*"))


def test_nothing_that_was_offered_has_gone():
    assert public.recorded() - public.offered() == set()


def test_all_that_is_offered_is_recorded():
    assert public.offered() - public.recorded() == set(), "run: python -m tests.release.public"


def test_the_current_format_has_a_run_of_each_kind():
    assert {path.name for path in STORED if path.parent.name == f"format-{FORMAT}"} == set(
        runs.KINDS
    )


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_predicts_and_resumes_as_it_did(tmp_path, cli, stored):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    name, expected = stored.name, json.loads((stored / "expected.json").read_text())
    if name == "supervised":
        np.testing.assert_allclose(runs.outputs("run", name), expected["outputs"], atol=1e-4)
    else:
        assert runs.outputs("run", name) == expected["outputs"]
    moved = [f"data.{split}.path={name}.{split}.jsonl" for split in ("train", "valid")]
    assert "resuming after update 6" in cli("resume", "run", *moved, "train.max_updates=8").err
    assert [row["loss"] for row in rows("run", "train")] == pytest.approx(
        expected["losses"], rel=1e-2, abs=1e-4
    )
