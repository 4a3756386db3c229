"""Write a tiny run, with its outputs, for each kind of model that the current format lacks."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import seqtrain
from seqtrain.cli.main import main
from seqtrain.store.files import FORMAT
from tests.jobs import job_of
from tests.support import rows, toy_pairs, write_lines
from tests.tiny_models import tiny_model

KINDS = [
    "transformer", "lstm", "speech", "dialogue", "t5", "joined", "lora", "supervised",
    "chat", "whisper", "robust", "distilled", "staged",
]  # fmt: skip


def inputs(name):
    return [json.loads(line) for line in Path(f"{name}.valid.jsonl").read_text().splitlines()]


def outputs(run, name):
    found = seqtrain.load(run).predict(inputs(name))
    return found if isinstance(found, list) else found.tolist()


def renamed_job(job, name):
    arguments = job_of(job, Path(), train=4, valid=2)
    for table in list(Path().glob(f"{job}.*")):
        table.rename(table.name.replace(job, name))
    return [argument.replace(f"{job}.", f"{name}.") for argument in arguments]


def student_job():
    """Its teacher stays beside it, and is sure enough to write the same on any machine."""
    _, *keys = renamed_job("transformer", "distilled")
    small = ["model.dim=16", "model.ffn_dim=16", "optim.lr=0.02", "train.valid_every=null"]
    seqtrain.train("translation", [*keys, *small, "train.max_updates=100", "run.dir=tiny-teacher"])
    shutil.copytree("tiny-teacher/model", "teacher")
    return ["+recipe=distill", "task.teacher=teacher", *(k for k in keys if k != "vocab=word")]


def write_staged(destination):
    """A run in stages whose first has held its rate, and its export."""
    _, *keys = renamed_job("transformer", "staged")
    write_lines(Path("mono"), [target for _, target in toy_pairs(8, 9)])
    keys += ["vocab=sentencepiece", "vocab.size=300", "data.monolingual=mono", "optim.lr=0.02"]
    keys += ["model.dim=8", "model.heads=2", "model.ffn_dim=8", "train.keep_checkpoints=1"]
    keys += ["train.max_updates=48", "train.until_plateau=true", "decode.beam_size=1"]
    seqtrain.train("low_resource", [*keys, "run.dir=run"])
    main(["resume", "run", "train.max_updates=6"])
    main(["export", "run", "--format=ctranslate2", "--output=export"])
    shutil.copytree("run", "longer")
    main(["resume", "longer", "train.max_updates=8"])
    store("staged", destination)


def write(name, destination):
    for kind in ("t5", "bert", "gpt2", "llama", "chat", "whisper"):
        tiny_model(Path(), kind, dim=8)
    recipe, *keys = student_job() if name == "distilled" else job_of(name, Path(), train=4, valid=2)
    keys += ["model.lora_rank=2"] * (name == "chat")
    if "model.dim=32" in keys:
        keys += ["model.dim=8", *["model.heads=2", "model.ffn_dim=8"] * (name != "lstm")]
    keys += ["vocab=sentencepiece", "vocab.size=300"] * (name == "transformer")
    keys += [
        "train.max_epochs=null",
        "optim.lr=0.02",
        "schedule=constant",
        "schedule.warmup_updates=0",
    ]
    keys += ["train.keep_checkpoints=1"]
    recipe = recipe.removeprefix("+recipe=")
    seqtrain.train(recipe, [*keys, "train.max_updates=6", "run.dir=run"])
    seqtrain.train(recipe, [*keys, "train.max_updates=8", "run.dir=longer"])
    store(name, destination)


def store(name, destination):
    losses = [row["loss"] for row in rows("longer", "train")]
    Path("expected.json").write_text(
        json.dumps({"outputs": outputs("run", name), "losses": losses})
    )
    shutil.copytree(
        ".", destination, ignore=shutil.ignore_patterns("tiny-*", "longer", ".lock", "tensorboard")
    )


if __name__ == "__main__":
    stored = Path(__file__).parent / f"format-{FORMAT}"
    for name in KINDS:
        if not (stored / name).exists():
            with tempfile.TemporaryDirectory(prefix="seqtrain-") as folder:
                os.chdir(folder)
                os.environ["SEQTRAIN_CACHE"] = f"{folder}/tiny-cache"
                if name == "staged":
                    write_staged(stored / name)
                else:
                    write(name, stored / name)
