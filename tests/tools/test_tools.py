import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import seqtrain
from seqtrain.resources import TOOLS
from tests.support import SCRIPTED, toy_pairs, write_lines, write_split

ALIGNED = ["--source=train.source", "--target=train.target"]


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("script", sorted(TOOLS.glob("*.py")), ids=lambda path: path.stem)
def test_each_script_has_help(script):
    assert f"seqtrain tool {script.stem}" in subprocess.check_output(
        [sys.executable, script, "--help"], text=True
    )


def test_cleaning_accounts_for_every_line(tmp_path, cli):
    lines = {
        "good\tgut": None, "nothing\t": "blank", f"{'x' * 99}\t{'y' * 99}": "too long",
        f"a\t{'b' * 40}": "length ratio", "same\tsame": "copy", " good\tgut": "duplicate",
        "The  Test\tder Test": "excluded", "a\tb\tc": "malformed", "fine\tschön": None,
    }  # fmt: skip
    write_lines(tmp_path / "in.tsv", lines)
    write_lines(tmp_path / "test.en", ["the test"])
    result = cli(
        "tool",
        "clean_corpus",
        "--path=in.tsv",
        "--output=out",
        "--max-length=50",
        "--exclude=test.en",
    )
    assert result.out.startswith("kept: 2\n")
    assert [record["target"] for record in records(tmp_path / "out/clean.jsonl")] == [
        "gut",
        "schön",
    ]
    rejects = {
        record["line"]: record["reason"] for record in records(tmp_path / "out/rejects.jsonl")
    }
    assert rejects == {number: why for number, why in enumerate(lines.values(), 1) if why}


def test_splitting_is_seeded_complete_and_keeps_equal_sources_together(tmp_path, cli):
    pairs = [(source, str(n)) for n, (source, _) in enumerate(toy_pairs(500, longest=3))]
    write_split(tmp_path, "train", pairs)

    def split(folder, seed):
        cli(
            "tool",
            "split_corpus",
            *ALIGNED,
            "--valid=50",
            "--test=0.2",
            f"--seed={seed}",
            f"--output={folder}",
        )
        return [
            list(
                zip(
                    *(
                        (tmp_path / folder / f"{name}.{side}").read_text().splitlines()
                        for side in ("source", "target")
                    ),
                    strict=True,
                )
            )
            for name in ("train", "valid", "test")
        ]

    train, valid, test = parts = split("a", 1)
    assert sorted(train + valid + test) == sorted(pairs)
    assert 35 <= len(valid) <= 50 and 85 <= len(test) <= 100
    assert sum(len({source for source, _ in part}) for part in parts) == len(dict(pairs))
    assert parts == split("b", 1) != split("c", 2)


def test_tools_neither_overwrite_their_input_nor_leave_half_a_file(tmp_path, job, refused):
    before = sorted(os.listdir())
    assert "already exists" in refused("tool", "split_corpus", *ALIGNED, "--output=.")
    uneven = ["--source=train.source", "--target=valid.target", "--keep-duplicates"]
    assert "60 lines" in refused("tool", "clean_corpus", *uneven, "--output=new")
    assert sorted(os.listdir()) == before


def test_a_built_vocabulary_shows_its_coverage_and_trains(tmp_path, job, cli):
    write_lines(tmp_path / "other", ["fox zebra"])
    result = cli(
        "tool", "build_vocab", *ALIGNED, "vocab=word", "--output=vocab", "--coverage=other"
    )
    assert "other: 2 tokens, 2.0 a line, 50.00% unknown (commonest: 'zebra')" in result.out
    keys = [key for key in job if key != "vocab=word"]
    other = ["data.valid.source=other", "data.valid.target=other"]
    checked = cli("check", *keys, *other, "vocab.path=vocab")
    assert "warning: valid: the source tokens are 50.00% unknown" in checked.err
    assert "chosen for this corpus" in checked.out
    assert "vocab.size=" not in checked.out + checked.err


def test_averaged_checkpoints_make_a_model(trained, cli, refused):
    cli("tool", "average_checkpoints", trained, "--last=2", "--output=mean")
    first, second = (
        load_file(trained / f"checkpoints/update-00000{n}/model.safetensors") for n in (200, 300)
    )
    expected = {name: (first[name] + second[name]) / 2 for name in first}
    torch.testing.assert_close(load_file("mean/model.safetensors"), expected)
    assert seqtrain.load("mean").predict("owl") == "OWL"
    assert "train.keep_checkpoints" in refused(
        "tool", "average_checkpoints", trained, "--last=9", "--output=x"
    )


def test_an_old_best_checkpoint_is_not_averaged_in(job, cli, refused):
    keys = [SCRIPTED, "task.scores=[1,2,3,4,5]", "train.best_by=scripted", "train.valid_every=1"]
    cli(*job, *keys, "train.max_updates=5", "run.dir=run")
    command = ["tool", "average_checkpoints", "run", "--output=mean"]
    assert "train.keep_checkpoints" in refused(*command, "--last=3")
    assert "updates 4, 5" in cli(*command).out


@pytest.mark.parametrize(
    "test_file",
    ["source\ttarget\na cat\teine Katze", '{"source": "x", "target": "eine Katze"}', "A cat"],
)
def test_cleaning_excludes_the_texts_of_a_table(tmp_path, cli, test_file):
    write_lines(tmp_path / "pairs", ["a cat\teine Katze", "a dog\tein Hund"])
    write_lines(tmp_path / "test", [test_file])
    printed = cli("tool", "clean_corpus", "--path=pairs", "--exclude=test", "--output=out").out
    assert printed == "kept: 1\nexcluded: 1\n"


def test_cleaning_judges_lengths_by_the_corpuss_own_ratio(tmp_path, cli):
    pairs = [f"{'long word ' * n}\t{'字' * 2 * n}" for n in range(1, 20)]
    write_lines(tmp_path / "pairs", [*pairs, f"{'word ' * 4}\t{'字' * 40}"])
    printed = cli("tool", "clean_corpus", "--path=pairs", "--output=out").out
    assert printed == "kept: 19\nlength ratio: 1\n"
