"""Advice in a message works when it is followed."""

import ast
import fnmatch
import re
import shlex
from pathlib import Path

import pytest

from seqtrain.cli.main import COMMANDS
from seqtrain.config.options import DEFAULT_OPTIONS
from seqtrain.config.schema import Config
from seqtrain.config.tree import known_keys
from seqtrain.resources import CONF, RECIPES, TOOLS
from tests.support import ROOT, logged_updates, toy_pairs, write_lines, write_split

TABLE = "data.train.source=null data.train.target=null data.train.path="
NO_VALID = "data.valid.source=null data.valid.target=null"
REFUSING = "decode.max_input_length=2 decode.too_long=refuse"
# A mistake, words of its message, and what a user who follows them adds to the command.
CASES = [
    ("train.max_epochs=null", "choose schedule=inverse_sqrt", "schedule=inverse_sqrt"),
    ("train.max_epochs=null", "train.max_minutes", "train.max_minutes=1"),
    (
        "vocab=sentencepiece vocab.sampling=0.1",
        "vocab.algorithm=unigram",
        "vocab.algorithm=unigram",
    ),
    ("vocab=sentencepiece vocab.size=9", "The minimum is 295", "vocab.size=295"),
    ("vocab.size=2", "The minimum is 4", "vocab.size=4"),
    ("decode.replace_unk=true", "needs model=lstm", "model=lstm"),
    ("model.heads=3", "multiple of twice model.heads", "model.dim=18"),
    ("parallel.device=cuda", "Use parallel.device=cpu", "parallel.device=cpu"),
    ("train.best_by=blue", "Did you mean bleu?", "train.best_by=bleu"),
    ("train.freeze=[encodr]", "Did you mean encoder?", "train.freeze=[encoder]"),
    ("data.train.target=null", "data.train.target is missing", "data.train.target=train.target"),
    (
        "data.train.files.draft=train.source",
        "data.sources adds",
        "data.sources=[source,draft] data.valid.files.draft=valid.source",
    ),
    (REFUSING, "decode.too_long=truncate", "decode.too_long=truncate"),
    (REFUSING, "Raise decode.max_input_length", "decode.max_input_length=9"),
    (
        f"{TABLE}long.tsv data.max_length.source=9",
        "raise data.max_length.source",
        "data.max_length.source=999",
    ),
    (f"{TABLE}one.tsv {NO_VALID}", "data.valid.*", "data.valid.path=one.tsv"),
    (f"{TABLE}legacy.tsv", "data.encoding=cp1252", "data.encoding=cp1252"),
    (f"{TABLE}header.tsv", "data.header=false", "data.header=false"),
    (f"{TABLE}header.tsv", "data.columns.source", "data.columns.source=en data.columns.target=de"),
    (f"{TABLE}wide.tsv", "numbers from 1", "data.columns.source=2 data.columns.target=3"),
    (f"{TABLE}either.csv", "Set data.delimiter", "data.delimiter=;"),
    (f"{TABLE}quote.csv", "data.quoting=false", "data.quoting=false"),
    (f"{TABLE}keys.jsonl", "Set data.columns.source to one of: a, target", "data.columns.source=a"),
    ("data.train.tag=a data.valid.tag=b", "no tag 'b'", "data.valid.tag=a"),
]
FILES = {
    "long.tsv": ["fox " * 300 + "\tFOX"],
    "one.tsv": ["fox\tFOX"],
    "header.tsv": ["en\tde", "fox\tFOX"],
    "wide.tsv": ["1\tfox\tFOX"],
    "either.csv": ["fox,owl;FOX", "bee,red;BEE"],
    "quote.csv": ['"fox,FOX', "owl,OWL"],
    "keys.jsonl": ['{"a": "fox", "target": "FOX"}'],
    "ragged.tsv": ["fox\tFOX", "owl\tOWL", "a\tb\tc"],
}


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, lines in FILES.items():
        write_lines(tmp_path / name, lines)
    (tmp_path / "legacy.tsv").write_text("süß\tSÜSS\n", "cp1252")


@pytest.mark.parametrize(("mistake", "words", "remedy"), CASES)
@pytest.mark.slow
def test_following_the_message_gives_a_run_that_passes_its_checks(
    job, cli, refused, mistake, words, remedy
):
    assert words in refused("check", *job, *mistake.split())
    cli("check", *job, *mistake.split(), *remedy.split())


def command_in(message):
    return shlex.split(re.search(r"seqtrain (resume .*)", message)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit",
    ["train.max_epochs=1", "train.max_updates=2", "train.max_minutes=0.002", "train.patience=1"],
)
def test_the_command_that_a_finished_run_prints_trains_on(job, cli, limit):
    keys = ["optim.lr=0", "train.valid_every=1"] if "patience" in limit else []
    cli(*job, *keys, limit, "run.dir=my run")
    updates = logged_updates("my run")
    cli(*command_in(cli("resume", "my run").err))
    assert logged_updates("my run") > updates


def test_the_command_for_a_missing_model_brings_it_back(job, cli, refused):
    cli(*job, "train.max_updates=1", "run.dir=run")
    Path("run/model").rename("gone")
    cli(*command_in(refused("evaluate", "run")))
    cli("evaluate", "run")


@pytest.mark.slow
def test_starting_anew_from_a_model_works_wherever_it_is_advised(job, cli, refused):
    job = [*job, "train.max_updates=1"]
    cli(*job, "run.dir=run")
    messages = [refused(*job, "run.dir=run", "seed=2"), refused(*job, "run.dir=run/model")]
    messages.append(refused("resume", Path("run/model").rename("alone")))
    Path("alone").rename("run/model")
    Path("run/checkpoints").rename("gone")
    messages.append(refused("resume", "run"))
    Path("run/config.yaml").unlink()
    messages.append(refused("resume", "run"))
    for message in messages:
        key = re.search(r"train\.init_from=[\w/-]+", message)[0].replace("alone", "run/model")
        cli("check", *job, key)


def test_a_ready_vocabulary_takes_each_remedy(tmp_path, job, cli, refused):
    cli("tool", "build_vocab", "--path=one.tsv", "vocab=word", "--output=small")
    job = ["check", *(key for key in job if key != "vocab=word"), "vocab.path=small"]
    assert "vocab.extend=N, or raise vocab.max_unknown_rate" in refused(*job)
    cli(*job, "vocab.extend=30")
    job.append("vocab.max_unknown_rate=1")
    assert "vocab.extend=0" in refused(*job, "data.train.tag=a")
    cli(*job, "data.train.tag=a", "vocab.extend=0")


@pytest.mark.slow
def test_cleaning_mends_what_it_is_advised_for(tmp_path, job, cli, refused):
    assert "clean_corpus" in refused("check", *job, *f"{TABLE}ragged.tsv".split())
    cli("tool", "clean_corpus", "--path=ragged.tsv", "--output=rows")
    cli("check", *job, *f"{TABLE}rows/clean.jsonl".split())
    write_split(tmp_path, "train", toy_pairs(90) + [(".", "FOX " * 40)] * 2)
    assert "clean_corpus" in cli("check", *job).err
    cli("tool", "clean_corpus", "--source=train.source", "--target=train.target", "--output=ok")
    cleaned = ["data.train.source=ok/clean.source", "data.train.target=ok/clean.target"]
    assert "lopsided" not in cli("check", *job, *cleaned).err


def strings_of_the_source():
    for path in [*ROOT.glob("seqtrain/**/*.py"), *TOOLS.glob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
                yield path, node.value


def test_every_key_option_recipe_and_command_that_any_message_names_exists():
    keys = {key.replace("NAME", "*") for key, _ in known_keys(Config, [])}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    groups = "|".join(DEFAULT_OPTIONS)
    offered = {f"option {path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml")}
    named = 0
    for path, text in strings_of_the_source():
        for key in re.findall(
            rf"(?<![\w./])(?:{sections})(?:\.[a-z_]+)+(?=[=,: ]|\.\s|\.?$)", text
        ):
            named += 1
            is_file = key.endswith((".json", ".log", ".en", ".de", ".safetensors", "_target_"))
            assert is_file or any(
                fnmatch.fnmatch(key, known) or known.startswith(f"{key}.") for known in keys
            ), (path, key)
        for option in re.findall(rf"(?<![\w./-])(?:{groups})=[a-z_\d]+", text):
            assert f"option {option}" in offered, (path, option)
        for recipe in re.findall(r"\+recipe=([a-z_\d]+)", text):
            assert (RECIPES / f"{recipe}.yaml").exists(), (path, recipe)
        for tool in re.findall(r"seqtrain tool ([a-z_]+)", text):
            assert (TOOLS / f"{tool}.py").exists(), (path, tool)
        for command in re.findall(r"(?:`|run:? |: )seqtrain ([a-z]+)", text):
            assert command in (*COMMANDS, "tool"), (path, command)
    assert named > 100
