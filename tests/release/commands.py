"""The commands whose configs the first release recorded in commands.jsonl, beside each recipe with
each group option.

The file's first line is the config of `+recipe=translation`. Each further line has a command, the
keys in which it differs (or null, if it was refused), and the keys that it lacks. A command of
several arguments is compared with its first argument alone, if that is recorded.
"""

import json
import os

RECIPES = {
    "mine": "optim: {lr: 1e-3, beta2: 0.9}\nmodel: {dim: 64, dropout: 0.3}",
    "dotted": "defaults: [translation]\noptim.lr: 2e-3\ndata.train.path: a.tsv",
    "kinds": "model: {kind: lstm, dim: 32}\noptim: sgd",
    "quickstart": "defaults: [quickstart, {override /optim: adamw}, _self_]\nseed: 7",
    "larger": "defaults: [cmudict_g2p, {override /model: transformer_base}]\nmodel: {heads: 2}",
    "plain_group": "defaults: [_self_, {/model: lstm}, {optim: sgd}]\nmodel: {decoder_layers: 3}",
    "named": "defaults: [{recipe: mine}, /recipe/wmt_base]\nrun: {name: other}",
    "diamond": "defaults: [wmt_base, dotted]",
    "header": "# @package _global_\ndefaults: [mine]\nrun: {dir: 'x/${seed}-${decode.n_best}'}",
    "two words.v2": "defaults: [mine.yaml]\ndata: {corpora: {süß: {path: a}, 2019: {path: b}}}",
    "idle": "decode: {top_k: 3}\nbatch: {sentences: 8}",
    "wrong": "defaults: [{override /optim: sgd}]\noptim: {beta2: 0.9}",
}
_OWN = [[f"+recipe={name}"] for name in RECIPES if name != "quickstart"]
_PATHS = [
    "my file, v2 (é)=#1&~'.txt", "1.10", "no", "[a].txt", "007", "a\\b\\", 'say "hi"', "a:b",
    "*.tsv", "{x}", "true", " lead", "'quoted, it'", "[a.tsv, b c.tsv]", "['a,b',c]", "a,b",
]  # fmt: skip
_ON_TRANSLATION = [
    *([f"data.train.path={path}"] for path in _PATHS),
    ["seed=3"], ["+seed=3"], ["++seed=3"], ["~optim.clip_norm"], ["~train.save_every_minutes=15"],
    ["optim.clip_norm=null"], ["+optim=sgd"], ["optim.kind=adamw"], ["model.kind=transformer_big"],
    ["optim.momentum=0.5", "optim=sgd"], ["optim=sgd", "optim=adamw"], ["seed=1", "seed=2"],
    ["model.dim=64", "model=transformer_big"], ["task.metrics=[]"], ["task.metrics=wer"],
    ["task.metrics=[wer, cer]"], ["train.freeze=[encoder,*embedding]"], ["optim.lr=1"],
    ["batch.tokens=1e3"], ["data.train={source:a,target:b}"], ["data.max_length={source:9}"],
    ["decode.prefix=A\nB"], ["decode.prefix="], ["decode.prefix=null"], ["decode.prefix='null'"],
    ["decode.tag=no"], ["run.dir=r/${seed}/${model.kind}", "seed=4"], ["run.name=x y"],
    ["decode.seed=${seed}", "decode=sample"], ["data.corpora.süß.path=a", "data.corpora.2x.path=b"],
    ["data.train.path=a", "data.delimiter=,"], ["data.train.path=a", "data.delimiter=\t"],
    ["data.train.path=a", "data.columns.source=2", "data.columns.target=translation.de"],
    ["data.sources=[a,b]", "data.lists=[b]"], ["data.speeds=[1.1]"], ["+typo=1"], ["seed=a"],
    ["seed=1,2"], ["train=5"], ["data.train=null"], ["model.dim=null"], ["vocab.shared=false"],
]  # fmt: skip
FORMS = [
    *_OWN,
    *(["+recipe=translation", *keys] for keys in _ON_TRANSLATION),
    ["recipe=mine"],
    ["+recipe=recipes/mine.yaml"],
    ["+recipe=recipes/mine"],
    ["+recipe='mine'"],
    ["optim.momentum=0.5", "+recipe=mine", "optim=sgd", "model=transformer_big"],
    ["+recipe=mine", "model=lstm"],
    ["+recipe=kinds", "model=transformer"],
    ["+recipe=idle", "batch.tokens=500"],
    ["+recipe=header", "seed=9"],
    ["+recipe=two words.v2", "data.corpora.süß.limit=3", "~data.corpora.2019"],
    ["+recipe=finetune_t5", "model.prompt=translate, then: "],
    ["+recipe=finetune_t5", "model.prompt="],
    [
        "+recipe=cmu_dog_dialogue",
        "data.sources=[turns]",
        "data.lists=[turns]",
        "~data.max_length.passages",
    ],
    ["+recipe=./recipes/quickstart.yaml"],
    ["seed=1"],
    ["+recipe=mine", "+recipe=idle"],
]


def write_files(folder):
    (folder / "recipes").mkdir()
    for name, text in RECIPES.items():
        (folder / "recipes" / f"{name}.yaml").write_text(text, "utf-8")


def portable(config):
    return json.loads(json.dumps(config).replace(os.getcwd(), "."))
