import re
import shutil

import pytest
import yaml

from docs.reference import reference
from seqtrain.config.compose import compose, override
from seqtrain.resources import RECIPES
from tests.support import ROOT, start


def recipe(folder, name, text):
    (folder / "recipes").mkdir(exist_ok=True)
    (folder / "recipes" / f"{name}.yaml").write_text(text)


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.glob("*.yaml")))
def test_no_recipe_is_timed(name, trained):
    required = [f"task.teacher={trained}"] if name == "distill" else []
    assert compose([f"+recipe={name}", *required]).config.train.max_minutes is None


def test_another_option_discards_only_the_keys_that_it_lacks(tmp_path):
    recipe(tmp_path, "mine", "optim: {lr: 1e-3, beta2: 0.9}\nmodel: {dim: 64, dropout: 0.3}")
    config = compose(
        ["optim.momentum=0.5", "+recipe=mine", "optim=sgd", "model=transformer_big"]
    ).config
    assert (config.optim.kind, config.optim.lr, config.optim.momentum) == ("sgd", 1e-3, 0.5)
    assert (config.model.dim, config.model.encoder_layers, config.model.dropout) == (1024, 6, 0.3)


def test_the_users_recipe_wins_and_can_extend_the_shipped_one(tmp_path):
    recipe(
        tmp_path, "quickstart", "defaults: [quickstart, {override /optim: adamw}, _self_]\nseed: 7"
    )
    recipe(
        tmp_path,
        "child",
        "# @package _global_\ndefaults: [quickstart]\nrun: {dir: 'x/${seed}-${decode.n_best}'}",
    )
    for name in ("child", "recipes/child.yaml"):
        config = compose([f"+recipe={name}"]).config
        assert (config.seed, config.optim.kind, config.vocab.kind) == (7, "adamw", "char")
        assert config.run.dir == str(tmp_path / "x/7-1")


@pytest.mark.parametrize("name", ["my file, v2 (é)=#1&~'.txt", "1.10", "no", "[a].txt", "007"])
def test_paths_work_as_typed(tmp_path, name):
    config = compose(["+recipe=translation", f"data.train.path={name}", f"run.dir={name}"]).config
    assert config.data.train.path == config.run.dir == str(tmp_path / name)


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_the_name_of_a_file_is_not_interpolated(tmp_path, form):
    (tmp_path / "a${seed}.tsv").touch()
    path = compose(["+recipe=translation", "data.train.path=" + form.format("a${seed}.tsv")])
    assert path.config.data.train.path in (name := str(tmp_path / "a${seed}.tsv"), [name])


def test_typed_tokens_win_over_a_recipes_sentences(tmp_path):
    recipe(tmp_path, "mine", "batch: {sentences: 32}")
    assert compose(["+recipe=mine", "batch.tokens=500"]).config.batch.sentences is None


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("batch.token=5", "unknown key batch.token. Did you mean batch.tokens?"),
        ("+batch.token=5", "unknown key batch.token. Did you mean batch.tokens?"),
        ("++train.label_smoothing=0", "Did you mean task.label_smoothing?"),
        ("data.corpora.a.wieght=1", "Did you mean data.corpora.a.weight?"),
        ("data.max_length.sorce=9", "Did you mean source?"),
        ("optim=adam", "Did you mean adamw?"),
        ("vocab.algorithm=bpe", "does not apply to vocab=word"),
        ("batch.tokens=many", "batch.tokens=many: expected a whole number or auto"),
        ("batch.tokens=0", "at least 1"),
        ("batch.tokens=1,2", "--multirun"),
        ("model.dropout=1", "below 1"),
        ("optim.lr=nan", "optim.lr=nan"),
        ("optim.lr=1e39", "at most 1e+38"),
        ("decode.length_penalty=200", "at most 50"),
        ("decode.max_length=" + "9" * 30, "at most"),
        ("run.dir=run\r", "carriage return"),
        ("decode.prefix=\udce9", "not valid UTF-8"),
        ("model.heads=3", "model.dim=16 must be a multiple"),
        ("train=5", "train is a section"),
        ("train.max_epochs=null", "needs an end"),
        ("train.best_by=blue", "Did you mean bleu?"),
        ("train.freeze=[encodr]", "Did you mean encoder?"),
        ("decode.top_k=5", "no effect without decode.sample=true"),
        ("data.columns.source=en", "no effect unless a table"),
        ("data.encoding=klingon", "data.encoding=klingon"),
        ("data.train.source=absent.txt", "absent.txt does not exist"),
        ("data.train.target=null", "data.train.target is missing"),
        ("data.train.path=a.tsv", "Keep one"),
        ("data.max_length.source=0", "at least 1"),
        ("vocab.path=absent", "vocab.path"),
        ("train.init_from=absent", "train.init_from"),
        ("model._target_=absent.Model", "cannot import absent.Model"),
        ("run.dir=${nothing}", "nothing"),
        ("hydra/launcher=joblib", "Add --multirun"),
        ("hydra.rn.dir=x", "hydra.rn.dir"),
        ("stray", "key=value"),
        ("~optim", "such as optim=muon"),
    ],
)
def test_a_mistake_gives_one_message_before_any_training(job, refused, tmp_path, argument, message):
    assert message in refused(*job, argument)
    assert not list(tmp_path.glob("runs/**/metrics.jsonl"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch: {token: 5}", "mine.yaml: unknown key batch.token"),
        ("seed: 1\n  model: x: [", "mine.yaml, line 2"),
        ("defaults: [mine]", "extends itself"),
        ("defaults: [quickstrat]", "Did you mean quickstart?"),
        ("data: {train: {tag: no}}", "Put it in quotes"),
        ("- a list", "a mapping"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, refused, text, message):
    recipe(tmp_path, "mine", text)
    assert message in refused("+recipe=mine")


def test_cfg_job_prints_the_config_and_creates_nothing(tmp_path, cli):
    printed = yaml.safe_load(cli("+recipe=quickstart", "--cfg", "job", "seed=5").out)
    assert (printed["seed"], printed["vocab"]["kind"]) == (5, "char")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_sweep_splits_values_but_not_lists_or_existing_paths(tmp_path, cli):
    (tmp_path / "a,b").touch()
    keys = ["seed=range(1,3)", "optim=sgd,muon", "task.metrics=[wer,cer]", "data.train.path=a,b"]
    printed = cli("+recipe=translation", "-m", *keys, "--cfg", "job", "run.dir=é (1),${seed}").out
    jobs = list(yaml.safe_load_all(printed))
    assert [(job["seed"], job["optim"]["kind"]) for job in jobs[::2]] == [
        (1, "sgd"), (1, "muon"), (2, "sgd"), (2, "muon"),
    ]  # fmt: skip
    assert [job["run"]["dir"] for job in jobs[-2:]] == [f"{tmp_path}/é (1)", f"{tmp_path}/2"]
    assert jobs[-1]["task"]["metrics"] == ["wer", "cer"]
    assert jobs[-1]["data"]["train"]["path"] == str(tmp_path / "a,b")


def test_the_config_reference_is_current():
    assert (ROOT / "docs/config.md").read_text() == reference(), "run: make docs"


def test_nothing_private_of_hydras_is_imported():
    private = r"(from|import) (hydra|omegaconf)[\w.]*(\.| import )_"
    sources = (path.read_text() for path in (ROOT / "seqtrain").rglob("*.py"))
    assert not [text for text in sources if re.search(private, text)]


@pytest.mark.slow
def test_an_edit_in_conf_takes_effect(tmp_path):
    for folder in ("seqtrain", "conf", "recipes"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    option = tmp_path / "conf/model/transformer.yaml"
    option.write_text(option.read_text().replace("activation: relu", "activation: gelu"))
    process = start("+recipe=translation", "--cfg", "job", env={"PYTHONPATH": str(tmp_path)})
    assert yaml.safe_load(process.communicate()[0])["model"]["activation"] == "gelu"


def test_sampling_keeps_a_recipes_beam_size_and_the_beam_option_does_not(tmp_path):
    recipe(tmp_path, "mine", "decode: {beam_size: 3}")
    assert compose(["+recipe=mine", "decode=sample"]).config.decode.beam_size == 3
    assert compose(["+recipe=mine", "decode=beam"]).config.decode.beam_size == 5


def test_a_corpus_of_any_name_can_be_moved(tmp_path):
    recipe(tmp_path, "mine", "data: {corpora: {süß: {path: a.tsv}}}")
    moved = override(compose(["+recipe=mine"]).config, ["data.corpora.süß.path=b.tsv"]).config
    assert moved.data.corpora["süß"].path == str(tmp_path / "b.tsv")


@pytest.mark.parametrize(
    "text",
    [
        "defaults: [transformer@_here_]\ndim: 48",
        "# @package _global_\nmodel: {kind: transformer, dim: 48}",
    ],
)
def test_an_option_of_the_users_may_name_its_package(tmp_path, cli, text):
    (tmp_path / "mine/model").mkdir(parents=True)
    (tmp_path / "mine/model/own.yaml").write_text(text)
    printed = cli("-cd", "mine", "+recipe=quickstart", "model=own", "--cfg", "job").out
    assert yaml.safe_load(printed)["model"]["dim"] == 48


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["optim=adamw", "model=lstm", "schedule=cosine", "vocab=char"])
def test_a_printed_config_is_a_recipe(tmp_path, cli, choice):
    printed = cli("+recipe=translation", choice, "--cfg", "job").out
    recipe(tmp_path, "mine", printed)
    assert cli("+recipe=mine", "--cfg", "job").out == printed


def test_a_number_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("RATE", "1e-2")
    assert compose(["+recipe=translation", "optim.lr=${oc.env:RATE}"]).config.optim.lr == 0.01
