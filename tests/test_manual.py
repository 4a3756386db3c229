"""The manual's examples, run as they are written."""

import argparse
import fnmatch
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import seqtrain
from docs import api, commands
from seqtrain.cli.main import COMMANDS, dispatch
from seqtrain.cli.shell import Parser
from seqtrain.config.compose import compose
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of, known_keys
from tests.server.servers import LANGUAGES, as_a_command
from tests.support import ROOT, TINY, rows, toy_pairs, write_lines

OF_THE_USERS_CODE = r"my_|=gated|^model.dim=32|^augment.transforms|^train.callbacks|^vocab.length"
PLUG_INS_KEYS = ("optim.betas", "schedule.step_size", "vocab.length")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def run_commands(tmp_path, cli):
    for name, pairs in (("train", toy_pairs(200)), ("dev", toy_pairs(5, 1))):
        for ending, texts in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            write_lines(tmp_path / f"{name}.{ending}", texts)
    write_lines(tmp_path / "pairs.tsv", map("\t".join, toy_pairs(60, 2)))

    def run(page):
        lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
        split = [shlex.split(line.partition("seqtrain ")[2]) for line in lines]
        return [served(words[1]) if words[0] == "serve" else cli(*words).out for words in split]

    return run


def served(folder):
    """Run the manual's clients against the server, on a free port."""
    with as_a_command(folder) as server:
        for block in blocks("serving.md", "python"):
            code = block.replace(":5000", f":{server.port}")
            exec(code.replace('"en-de"', repr(Path(folder).name)), {})
        return server.http.get("/v1/models").text


def test_the_readme(run_commands, tmp_path):
    (tmp_path / "recipes").mkdir()  # a recipe of the user's comes first, and keeps this short
    (tmp_path / "recipes/translation.yaml").write_text(
        "defaults: [translation]\ntrain: {max_updates: 2}"
    )
    assert len(run_commands("../README.md")[-1].splitlines()) == 5
    exec(blocks("../README.md", "python")[0], {})


def test_the_recipe_on_the_recipes_page(tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks("recipes.md", "yaml")[0])
    assert compose(["+recipe=mine.yaml"]).config.model.dim == 512


def training_commands():
    """The arguments of each command with a recipe, be it in a block or in a sentence."""
    found = set()
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text().replace("\\\n", " ")
        found.update(re.findall(r"(?:seqtrain (?:check )?|`)(\+recipe=\w[^`|>&\n#]*)", text))
    return sorted(text for text in found if not re.search(r"NAME|--|\.\.\.", text))


@pytest.mark.parametrize("command", training_commands())
def test_every_command_composes_and_keeps_what_it_sets(tmp_path, trained, command):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/mine.yaml").write_text(blocks("recipes.md", "yaml")[0])
    arguments = shlex.split(re.sub(r"(init_from|teacher)=\S+", rf"\1={trained}", command))
    arguments = [a for a in arguments if not re.search(OF_THE_USERS_CODE, a)]
    if arguments == ["+recipe=distill"]:
        arguments.append(f"task.teacher={trained}")
    composed = keys_of(compose(arguments).config)
    for key, value in (argument.split("=", 1) for argument in arguments):
        if key in composed and not isinstance(composed[key], str | list):
            assert composed[key] == OmegaConf.from_dotlist([f"key={value}"]).key


def test_the_api_page_is_current_and_lists_all_that_is_public():
    assert sorted(api.PUBLIC) == seqtrain.__all__
    assert (ROOT / "docs/api.md").read_text() == api.page()


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="argparse lays its help out otherwise")
def test_the_page_of_commands_is_current():
    assert (ROOT / "docs/commands.md").read_text() == commands.page()


def other_commands():
    """Those in blocks that have no recipe."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text() for page in pages).replace("\\\n", " ")
    found = re.findall(r"(?m)^(?:\w+=.*? )?seqtrain ([a-z][^|>&#\n]*)", text)
    return sorted({c for c in found if c.split()[0] in [*COMMANDS, "tool"] and "+recipe" not in c})


@pytest.mark.parametrize("command", other_commands())
def test_every_other_command_is_understood(command, monkeypatch):
    class Understood(Exception):
        pass

    def parse(self, arguments):
        argparse.ArgumentParser.parse_intermixed_args(self, arguments)
        raise Understood

    for method in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(Parser, method, parse)
    with pytest.raises(Understood):
        dispatch(shlex.split(command))


def test_the_architecture_page_names_files_that_exist():
    files = re.findall(r"^\d\. `(.*?)`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert files and all((ROOT / "seqtrain" / name).is_file() for name in files)


def test_the_manual_links_to_what_exists_and_names_real_keys():
    keys = {key.replace("NAME", "*") for key, _ in known_keys(Config, [])}
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", text):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor.replace("-", " ") in [t.replace("-", " ") for t in titles], page
        for key in re.findall(r"(?<![\w./])([a-z]+(?:\.[a-z_]+)+)=", text):
            is_history = page.name == "CHANGELOG.md"
            assert is_history or fnmatch_any(
                key, {*keys, "*._target_", "hydra.*", *PLUG_INS_KEYS}
            ), (page, key)


def fnmatch_any(key, patterns):
    return any(fnmatch.fnmatch(key, pattern) for pattern in patterns)


def test_the_data_page(run_commands, tmp_path):
    assert len(run_commands("data.md")) == 4
    (tmp_path / "recipe.yaml").write_text(blocks("data.md", "yaml")[0])
    assert list(compose(["+recipe=recipe.yaml"]).config.data.corpora) == ["german", "french"]


@pytest.mark.slow
def test_the_page_on_using_a_model(run_commands, cli):
    keys = ["train.max_updates=2", "train.save_every=1", "run.dir=runs/en-de"]
    cli("+recipe=translation", "data.train.path=pairs.tsv", *TINY, *keys)
    assert '"p_value"' in run_commands("using.md")[-1]
    exec(blocks("using.md", "python")[0], {})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page",
    [
        "translating.md",
        "fine-tuning.md",
        "deploying.md",
        "gpus.md",
    ],
)
@pytest.mark.slow
def test_the_guides(run_commands, tmp_path, cli, page):
    cli(
        "+recipe=translation",
        "data.train.path=pairs.tsv",
        *LANGUAGES,
        *TINY,
        "train.max_updates=2",
        "run.dir=runs/en-de",
    )
    write_lines(tmp_path / "terms.tsv", ["fox\tOWL"])
    (tmp_path / "recipes").mkdir()
    for name in ("translation", "robust_translation", "distill"):
        (tmp_path / f"recipes/{name}.yaml").write_text(
            f"defaults: [{name}]\ntrain: {{max_updates: 2}}\nmodel: {{dim: 16, encoder_layers: 1}}"
            "\nvocab: {max_unknown_rate: 1.0}"  # this teacher writes any bytes
        )
    outputs = run_commands(page)
    assert len(outputs) > 1 and len(list(tmp_path.glob("runs/*/model/model.safetensors"))) > 1


@pytest.mark.slow
def test_the_page_on_sweeps(run_commands, tmp_path):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/mine.yaml").write_text(
        "defaults: [translation]\ndata: {train: {path: pairs.tsv}}\ntrain: {max_updates: 2}\n"
        "model: {dim: 16, encoder_layers: 1, decoder_layers: 1}"
    )
    assert len(run_commands("sweeps.md")[0].splitlines()) > 4
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 5


@pytest.mark.slow
def test_the_users_own_metric_model_and_task(run_commands, tmp_path, monkeypatch, refused):
    for block in blocks("extending.md", "python"):
        (tmp_path / block.split()[1]).write_text(block)
    monkeypatch.syspath_prepend(os.getcwd())
    assert len(run_commands("extending.md")[-1].splitlines()) == 5
    assert rows("runs/mine", "valid")[0]["length"] > 0
    assert "same_length" in rows("runs/length", "valid")[0]

    del sys.modules["my_package"]
    assert "--trust" in refused("predict", "runs/mine", "--input=dev.en")
    assert "--trust" in refused("resume", "runs/mine")
    assert "trust" in refused(
        "+recipe=translation", "data.train.path=pairs.tsv", "train.init_from=runs/mine"
    )
    assert "my_package" not in sys.modules


@pytest.mark.slow
def test_an_experiment_from_idea_to_table(run_commands, tmp_path, monkeypatch):
    layer, notebook = blocks("research.md", "python")
    assert len(layer.splitlines()) <= 15
    (tmp_path / "gated.py").write_text(layer)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/translation.yaml").write_text(
        "defaults: [translation]\ntrain: {max_updates: 3}\nmodel: {dim: 16, encoder_layers: 1}"
    )
    head, baseline, variant = run_commands("research.md")[2].splitlines()
    assert head.split()[:2] == ["model.feed_forward._target_", "runs"] and len(head) < 100
    assert (baseline.split()[:2], variant.split()[:2]) == (["-", "3"], ["gated.GatedSquare", "3"])
    assert (tmp_path / "table.tex").read_text().count(r"$\pm$") == 2
    exec(notebook, {})
