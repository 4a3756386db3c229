import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import seqtrain
from seqtrain.resources import TOOLS
from tests.support import SCRIPTED, WORDS, toy_pairs, write_lines, write_split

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


def reasons_for(cli, pairs, *flags):
    write_lines(Path("pairs.tsv"), map("\t".join, pairs))
    output = Path(tempfile.mkdtemp(dir="."))
    cli("tool", "clean_corpus", "--path=pairs.tsv", f"--output={output}", *flags)
    rejects = {row["line"]: row["reason"] for row in records(output / "rejects.jsonl")}
    return [rejects.get(line) for line in range(1, len(pairs) + 1)]


ANIMALS = {"dog": "Hund", "bird": "Vogel", "fox": "Fuchs", "bear": "Bär", "wolf": "Wolf"}
PLACES = {"garden": "Garten", "forest": "Wald", "park": "Park", "snow": "Schnee", "sand": "Sand"}
CLEAN = [
    (
        f"The {animal} is sleeping in the {place}.",
        f"Der {ANIMALS[animal]} schläft im {PLACES[place]}.",
    )
    for animal in ANIMALS
    for place in PLACES
]
NOISE = {
    ("The door is green.", "Die Tür ist grün.".encode().decode("cp1252")): "garbled",
    ("The children are walking to school.", "Les enfants vont à l'école à pied."): "language",
    ("Die Kinder gehen heute zur Schule.", "The children are walking to school."): "language",
    ("Cannot open the file %s", "Die Datei kann nicht geöffnet werden"): "placeholders",
    ("Send <b>it</b> to {name}", "Sende <b>es</b> an {Name}"): "placeholders",
    ("Copy %s to the folder %s", "In den Ordner %2$s kommt %1$s"): None,
    ("Usage: print <file>", "Aufruf: print <Überschrift>"): None,
    ("It costs 25 euros a day.", "Es kostet 52 Euro am Tag."): "numbers",
    ("It costs 1,200.50 euros a day.", "Es kostet 1.200,50 Euro am Tag."): None,
    ("It costs 30 euros a day.", "Es kostet 30 Euro am Tag."): None,  # as its like is no good
    ("It costs 40 euros a day!", "es kostet 40 Euro am Tag"): "near-duplicate",
    ("He was born in 1950.", "Er wurde dort geboren."): "numbers",
    ("2 men are standing there.", "Zwei Männer stehen dort."): None,
    ("Open", "Öffnen"): None,
    ("Open...", "Öffnen..."): None,
}


def test_cleaning_finds_noise_in_the_texts(cli):
    expected = [None] * len(CLEAN) + list(NOISE.values())
    assert reasons_for(cli, [*CLEAN, *NOISE]) == expected
    kept = ["garbled", "language", "placeholders", "numbers", "near-duplicate"]
    assert not any(reasons_for(cli, [*CLEAN, *NOISE], *(f"--keep={name}" for name in kept)))


def test_a_corpus_that_changes_its_numbers_keeps_them(cli):
    sums = [(f"what is {n} plus 7", f"the sum is then {n + 7}") for n in range(40)]
    assert not any(reasons_for(cli, sums))


@pytest.mark.parametrize("model", ["trained", "exported"])
def test_a_model_finds_the_pairs_that_do_not_belong_together(cli, request, model):
    pairs = [pair for pair in dict(toy_pairs(60, 7)).items() if pair[0].count(" ") > 1]
    misaligned = [("red fox runs", "BLUE OWL SLEEPS"), ("bee sings here now", "GREEN FOX RUNS RED")]
    flags = ["--keep=language", "--score-with", request.getfixturevalue(model)]
    assert reasons_for(cli, pairs + misaligned, *flags) == [None] * len(pairs) + ["implausible"] * 2


def test_a_model_that_cannot_judge_the_corpus_is_refused(trained, refused):
    sources, targets = zip(*toy_pairs(60, 7), strict=True)
    write_lines(Path("pairs.tsv"), map("\t".join, zip(sources, targets[::-1], strict=True)))
    command = ["tool", "clean_corpus", "--path=pairs.tsv", "--output=out"]
    assert "in this direction" in refused(*command, "--score-with", trained)
    assert "has no effect" in refused(*command, "decode.tag=a")


def test_the_lengths_copies_and_duplicates_that_are_kept_can_be_chosen(cli):
    pairs = [("ab", "cd"), ("same", "same"), ("good", "gut"), ("good", "gut"), ("one", "x" * 20)]
    assert reasons_for(cli, pairs) == [None, "copy", None, "duplicate", None]
    flags = ["--min-length=3", "--max-ratio=2", "--keep-copies", "--keep-duplicates"]
    assert reasons_for(cli, pairs, *flags) == ["too short", None, None, None, "length ratio"]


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


def test_cleaning_names_a_slip_the_languages_and_an_empty_result(cli):
    chance = random.Random(0)
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(1, 30))) for _ in range(400)]
    write_lines(Path("a.en"), texts)
    write_lines(Path("a.de"), [text.upper() for text in [*texts[:150], *texts[151:], "end"]])
    clean = ["tool", "clean_corpus", "--source=a.en", "--target=a.de"]
    said = cli(*clean, "--output=one").err
    assert "slip out of line near pair 15" in said and "data.target_language=de" in said
    said = cli(*clean, "data.allow=[slips]", "--exclude=a.en", "--output=two").err
    assert "slip" not in said and "no pair is left" in said
