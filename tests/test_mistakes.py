"""What a user can get wrong by typing, and the words that then name the cause."""

import shlex
from pathlib import Path

import pytest

import seqtrain
from tests.jobs import job_of
from tests.support import write_lines

A = "data.train.path=null data.corpora.a.path=pairs.tsv"
SIDES = "data.train.path=null data.train.source"
B = "data.corpora.b.path=pairs.tsv"
# By job: the keys that are added to its command, and a part of the error.
KEYS = {
    "transformer": {
        "train.until_plateau=true schedule=cosine": "needs schedule=linear",
        "vocab.extend=5": "needs a vocabulary to extend",
        "decode.copy_unknown=true vocab=sentencepiece": "needs vocab=char or vocab=word",
        "decode.replace_unk=true vocab=sentencepiece": "decode.replace_unk needs",
        "augment.shuffle=1": "augment.shuffle needs data.features",
        "decode.protect=true": "trained with augment.copy above 0",
        "optim=lion": "unknown option optim=lion",
        "optim.kind=sgd": "Write optim=sgd",
        "data.corpora.süß.path=a": "only ASCII letters",
        "+recipe=inflection": "name one recipe",
        "run.dir=''": "run.dir is empty",
        "data.corpora.a.path=pairs.tsv": "takes the place of data.train",
        f"{A} {B} data.corpora.a.weight=1": "data.corpora.b.weight is missing",
        f"{A} data.corpora.b.weight=1": "data.corpora.b has no files",
        f"{A} data.corpora.a.synthetic=true data.valid.path=null": "all training data is synthetic",
        "data.temperature=2": "needs several data.corpora",
        "data.delimiter=:: data.quoting=true": "a data.delimiter of one character",
        "data.sources=[source,source]": "give different names",
        "data.lists=[target]": "data.lists may name only",
        "data.features=[source]": "but the first",
        "data.source_language=123": "give a code such as de",
        "data.columns.source=[a,b]": "only the target can be a list",
        "data.columns.source=0": "columns count from 1",
        "data.columns.target=[source,target]": "training takes one target",
        "data.train.path=[]": "is an empty list",
        f"{SIDES}=pairs.tsv data.train.target=pairs.tsv": "not one side",
        f"{SIDES}=[a.en,a.txt] data.train.target=a.en": "its partner",
        f"{SIDES}=a.en data.train.target=blank": "blank",
        "data.train.path=one.tsv data.valid.path=null": "too few different examples",
        "data.train.path=damaged.xlsx": "damaged",
        "data.max_length.source=1 data.train.path=one.tsv": "every example is dropped",
        "data.block_size=8": "leaves no outputs to score",
        "parallel.device=cpu optim.lr_factors=[encoder]": "as PART:FACTOR",
        "optim._target_=torch.nn.Linear": "torch.nn.Linear",
        "schedule._target_=math.sqrt": "the keys do not fit math.sqrt",
        "model._target_=pathlib.Path": "pathlib.Path",
        "train.callbacks.a._target_=collections.Counter": "is no seqtrain.Callback",
        "train.callbacks.a.size=1": "_target_ is missing",
        "train.freeze=['*']": "leaves nothing to train",
        "task=chat": "needs a pretrained model",
        "task=language_model": "needs data.block_size",
        "task.metrics=[blue]": "there is no metric blue",
        "task.metrics=[math.pi]": "has to be a seqtrain.Metric",
        "decode.mbr=2 decode.n_best=3": "more than the decode.mbr",
        "decode.min_length=9": "above decode.max_length",
        "decode.protect_patterns=['(']": "decode.protect_patterns: in",
        "vocab.shared=true vocab.target_kind=char": "rules out vocab.target_kind",
        "vocab=sentencepiece vocab.algorithm=bpe vocab.sampling=0.1": "needs vocab.algorithm=uni",
        "vocab=regex vocab.pattern='('": "vocab.pattern: in",
        "vocab.size=2": "vocab.size=2 is too low",
    },
    "sources": {
        "model.init=corpus": "needs one source text",
        "data.features=[draft]": "needs vocab=char",
        "decode.split_sentences=true": "turns one text into another",
        "data.lists=[draft] model.positions=learned": "does not go with data.lists",
    },
    "lstm": {"model.dim=33": "need it even"},
    "robust": {
        "decode.glossary=blank": "decode.glossary",
        "vocab.path=pairs.tsv": "nor a SentencePiece model",
    },
    "speech": {
        "model.kernel=4": "must be odd",
        "data.speeds=[3]": "from 0.5 to 2",
        "data.too_long=truncate": "would part audio from its text",
        "model=transformer": "does not accept audio",
    },
    "dialogue": {"data.sources=[turns,passages,more]": "but no more"},
    "t5": {
        "model.name=null": "model.name is missing",
        "model.name=./nowhere": "nowhere",
        "model.template_arguments.a=1": "no use outside task=chat",
        "model.target_language=de": "no such language codes",
        "model.new_languages.hsb=ces": "needs a model with codes",
        "model.lora_rank=2 model.lora_modules=[nothing]": "model.lora_modules",
    },
    "lm": {
        "data.max_length.source=9000": "the model has positions for",
        "decode.max_length=9000": "decode.max_length is too long",
    },
    "blocks": {
        "data.block_size=9000": "is too long",
        "task.metrics=[bleu]": "leaves no outputs to score",
        "augment.transforms.a._target_=math.sqrt": "does not go with data.block_size",
    },
    "chat": {"data.sources=[a,b]": "do not go with task=chat"},
    "whisper": {
        "model.target_language=fr": "Whisper writes the language that is spoken",
        "data.sources=[source]": "needs data.sources=[audio]",
    },
    "supervised": {
        "data.sources=[a,b,c,d]": "takes an anchor",
        "data.dataset=null data.valid.path=null": "data.valid.path is missing",
    },
}
CLEAN = "tool clean_corpus --output out"
COMMANDS = {
    "predcit": "there is no command predcit",
    "tool clean": "there is no tool clean",
    "data.train.path=pairs.tsv": "name one recipe",
    "+recipe=translation --config-dir nowhere": "is not a folder",
    "+recipe=translation --cfg job --package nothing": "the config has no nothing",
    "--multirun +recipe=translation data.train.path=pairs.tsv seed=1,2 run.dir={run}": "is a run",
    "resume .": "is not a run folder",
    "resume {run} run.dir=other": "run.dir cannot change",
    "resume {run} hydra.verbose=true": "apply only to a command with a recipe",
    "predict {run} --input a.en decode.too_long=auto": "applies only to training",
    "predict {run} --input a.en --input a.en": "give one file",
    "predict {run} --input a.en --output empty": "is a folder",
    "predict {run} --input a.en decode.tag=de": "has no tag 'de'",
    "predict {export} --input a.en parallel.precision=float16": "parallel.precision",
    "evaluate {run} parallel.devices=2": "evaluate uses one device",
    "evaluate {run} --hypotheses a.en": "Give one line for each",
    "evaluate {run} --hypotheses a.en task.metrics=[]": "needs outputs to score",
    "export {run} --format huggingface --output out": "Only pretrained models",
    "translate {run} a.txt --output b.txt --review-below 0.5": "and not a share",
    "translate {run} a.txt --output b.md": "Give it that ending",
    "translate {run} empty --output out": "has no file to translate",
    "compare {run} --metrics blue": "no run has blue",
    "compare {run} --over sed": "has no sed",
    f"{CLEAN} --source a.en": "as --source and --target",
    f"{CLEAN} --path one.tsv --score-with {{run}}": "two different sources",
    "tool split_corpus --path one.tsv --output out": "too few different sources",
}
CALLS = {
    "seqtrain.load([])": "at least one run",
    "model.predict('fox', n_best=2)": "call n_best",
    "model.encode('fox')": "gives no vectors",
    "model.score(['fox', 'owl'], ['FOX'])": "need as many",
    "model.evaluate([('fox', 'FOX')], metrics=[len])": "metrics takes names",
    "model.predict('\\ud800')": "not valid Unicode",
    "seqtrain.load(export).module": "has no torch module",
    "seqtrain.train('translation', train={'source': ['a'], 'target': []})": "differ in length",
    "seqtrain.train('translation', train=[('a', 'b'), ('a', object())])": "example 2",
}


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_lines(tmp_path / "pairs.tsv", ["red fox\tRED FOX", "owl\tOWL", "bee\tBEE"])
    write_lines(tmp_path / "one.tsv", ["red fox\tRED FOX"])
    write_lines(tmp_path / "blank", [" ", " "])
    for name in ("a.en", "a.txt"):
        write_lines(tmp_path / name, ["fox", "owl"])
    (tmp_path / "damaged.xlsx").write_bytes(b"PK\3\4" + bytes(40))
    (tmp_path / "empty").mkdir()


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYS)
def test_keys(name, tmp_path, refused, subtests):
    job = [*job_of(name, tmp_path), "train.max_updates=1", "run.dir=run"]
    for keys, message in KEYS[name].items():
        with subtests.test(keys):
            assert message in refused(*job, *keys.split())
    assert not Path("run/checkpoints").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, trained, exported, refused):
    assert COMMANDS[command] in refused(*shlex.split(command.format(run=trained, export=exported)))


@pytest.mark.parametrize("call", CALLS)
def test_python(call, trained, exported):
    with pytest.raises(seqtrain.UserError, match=CALLS[call]):
        eval(call, {"seqtrain": seqtrain, "model": seqtrain.load(trained), "export": exported})
