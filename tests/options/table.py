"""The options that bear on training. A new one joins `OPTIONS` with a line.

A value gives the keys that it adds. In them, `{parent}` is a trained run of the same job,
`{train}` and `{more}` are two tables of its examples, and `{part}` is a part of its model. The
first value is the plain one.
"""

from tests.jobs import ALL_JOBS

_RESEARCH = "tests.plugins.research"
_TWO = ["data.train.path=null", "data.corpora.a.path={train}", "data.corpora.b.path={more}"]
_TAGS = ["data.corpora.a.tag=a", "data.corpora.b.tag=b", "decode.tag=a"]
OPTIONS = {
    "job": {name: [] for name in ALL_JOBS},
    "limit": {
        "updates": ["train.max_updates=5"],
        "epochs": ["train.max_epochs=2"],
        "minutes": ["train.max_minutes=0.1"],
        "plateau": ["train.max_updates=7", "train.until_plateau=true"],
        "patience": ["train.max_updates=99", "train.patience=1"],
    },
    "optimizer": {
        **{name: [f"optim={name}"] for name in ("adamw", "muon", "sgd")},
        "own": ["optim._target_=torch.optim.RAdam"],
    },
    "lr_factors": {"no": [], "yes": ["optim.lr_factors=[weight:0.5]"]},
    "schedule": {
        "linear": ["schedule=linear", "schedule.warmup_updates=null"],
        "cosine": ["schedule=cosine", "schedule.min_lr=1e-4", "schedule.warmup_updates=null"],
        "constant": ["schedule=constant", "schedule.warmup_updates=null"],
        "inverse_sqrt": ["schedule=inverse_sqrt", "schedule.warmup_updates=2"],
        "own": [f"schedule._target_={_RESEARCH}.halving"],
    },
    "precision": {p: [f"parallel.precision={p}"] for p in ("float32", "bfloat16", "float16")},
    "vocabulary": {
        "own": [],
        "char": ["vocab=char"],
        "bpe": ["vocab=sentencepiece", "vocab.algorithm=bpe"],
        "sampled": ["vocab=sentencepiece", "vocab.algorithm=unigram", "vocab.sampling=0.2"],
        "regex": ["vocab=regex"],
        "plug_in": [f"vocab._target_={_RESEARCH}.Pairs"],
    },
    "corpora": {"one": [], "two": [*_TWO, "data.temperature=2"], "tagged": [*_TWO, *_TAGS]},
    "augment": {"no": [], "yes": ["augment.join=0.3", "augment.typos=0.3", "augment.lower=0.3"]},
    "r_drop": {"no": [], "yes": ["task.consistency=1"]},
    "teacher": {
        "no": [],
        "outputs": ["task.teacher={parent}", "task.teacher_weight=0"],
        "scores": ["task.teacher={parent}", "task.teacher_weight=0.5"],
    },
    "init_from": {"no": [], "yes": ["train.init_from={parent}"]},
    "freeze": {"no": [], "yes": ["train.freeze=['{part}']"]},
    "callback": {"no": [], "yes": [f"train.callbacks.thaw._target_={_RESEARCH}.Thaw"]},
    "lora": {
        "no": [],
        "yes": ["model.lora_rank=2"],
        "narrow": ["model.lora_rank=2", "model.dtype=bfloat16"],
    },
    # The options from here on must not change the result.
    "ranks": {"1": [], "2": [], "3": []},
    "strategy": {name: [f"parallel={name}"] for name in ("ddp", "fsdp")},
    "micro_batches": {"whole": [], "small": ["batch.micro_tokens=13", "batch.valid_tokens=30"]},
    "recompute": {"no": [], "yes": ["parallel.activation_checkpointing=true"]},
    "compile": {"no": [], "yes": ["parallel.compile=true"]},
    "profile": {"no": [], "yes": ["run.profile=true"]},
    "loggers": {"none": [], "mlflow": ["run.loggers=[mlflow]"], "wandb": ["run.loggers=[wandb]"]},
    # The run then goes on with one rank more, or with one after three, under the other strategy.
    "interruption": {"no": [], "signal": [], "crash": []},
}
NEUTRAL = list(OPTIONS)[list(OPTIONS).index("ranks") :]
PLAIN = {option: next(iter(values)) for option, values in OPTIONS.items()}
OF_THE_MODEL = ("job", "vocabulary", "corpora", "lora")  # which a parent has as its child does
COSTLY = {
    "compile": "yes",
    "profile": "yes",
    "loggers": "mlflow wandb",
}  # used no more often than need be


def export_format(case):
    if case["job"] in [*_HUB.split(), "whisper"]:
        return "huggingface"
    has_subwords = case["vocabulary"] in ("bpe", "sampled")
    return "ctranslate2" if case["job"] in ("transformer", "robust") and has_subwords else None


class Refusal:
    """Values of two options that do not go together, and a part of the error that says so."""

    def __init__(self, message, **values):
        self.message = message
        self.values = {option: names.split() for option, names in values.items()}


_TEXT_HUB = "t5 bart joined lm lora language"
_CONTRASTIVE = "unsupervised supervised"
_HUB = f"{_TEXT_HUB} chat blocks {_CONTRASTIVE}"  # but for Whisper
_OWN = "transformer variant module robust sources lstm classifier speech dialogue inflection"
_TEACHER = "outputs scores"
REFUSED = [
    Refusal(
        "has its own tokenizer", job=f"{_HUB} whisper", vocabulary="char bpe sampled regex plug_in"
    ),
    Refusal("a tag does not go with (a pretrained model|task=contr)", job=_HUB, corpora="tagged"),
    Refusal("a tag does not go with audio", job="whisper speech", corpora="tagged"),
    Refusal(
        "needs examples of one source text and one target text",
        job=f"sources chat whisper blocks {_CONTRASTIVE} speech dialogue inflection",
        augment="yes",
    ),
    Refusal(
        "needs model=transformer or model=lstm",
        job=f"{_TEXT_HUB} whisper speech dialogue",
        r_drop="yes",
    ),
    Refusal("does not apply to task=", job=f"chat blocks {_CONTRASTIVE}", r_drop="yes"),
    Refusal("does not apply to task=", job=f"chat blocks {_CONTRASTIVE}", teacher=_TEACHER),
    Refusal("turns text into text", job="whisper speech", teacher=_TEACHER),
    Refusal("and model=transformer or model=lstm", job=f"{_TEXT_HUB} dialogue", teacher="scores"),
    Refusal("does not apply to model=|argument '", job=_OWN, lora="yes narrow"),
    Refusal("needs schedule=linear", limit="plateau", schedule="cosine constant inverse_sqrt own"),
    Refusal("cannot hold the markers", job="robust", vocabulary="plug_in"),
    Refusal("needs vocab=char", job="inflection", vocabulary="bpe sampled regex plug_in"),
]
# A run in stages is several runs, which start their own ranks. It meets every value but these.
NOT_IN_STAGES = {
    "job": f"{_HUB} whisper sources speech dialogue inflection",
    "corpora": "two tagged",
    "teacher": _TEACHER,
    "init_from": "yes",
    "lora": "yes narrow",
}
