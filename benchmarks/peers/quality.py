"""Validation BLEU against minutes for seqtrain and Eole."""

import json
import re
import shutil
from pathlib import Path

import sacrebleu

import seqtrain
from benchmarks.peers import trainers
from benchmarks.peers.environments import HOME, python_of
from benchmarks.peers.workload import QUALITY, Workload, lines_of
from benchmarks.watch import print_table, watch

RUNS = HOME / "runs"
Curve = list[tuple[float, float]]  # minutes since the launch, and BLEU
# The best of four trials on each.
EOLE_SETTINGS = {
    "Multi30k": {"batch_size": 1240, "learning_rate": 3e-3, "dropout": [0.0], "weight_decay": 0.1},
    "Sorbian": {"batch_size": 620, "learning_rate": 1e-3, "dropout": [0.0], "weight_decay": 0.1},
}
_SHARES_OF_EOLES_TIME = (0.06, 0.13, 0.22)


def fresh(name: str) -> Path:
    shutil.rmtree(RUNS / name, ignore_errors=True)
    RUNS.mkdir(parents=True, exist_ok=True)
    return RUNS / name


def bleu(work: Workload, outputs: list[str]) -> float:
    references = [lines_of(work.text("valid.target"))]
    tokenizer = work.bleu_tokenizer
    return sacrebleu.corpus_bleu(outputs, references, tokenize=tokenizer, force=True).score


def joined(pieces: list[str]) -> str:
    return "".join(pieces).replace("\u2581", " ").strip()


def eole_translate(work: Workload, model: Path) -> tuple[list[str], float]:
    """Also return the seconds that Eole itself reports, which leave out its start."""
    output = model / "valid.txt"
    lines = watch([
        python_of("eole"), "-c", trainers.EOLE, "predict", "-model_path", model,
        "-src", work.folder / "valid.source", "-output", output, "-beam_size", 5,
        "-batch_size", 64, "-max_length", 200, "-self_attn_backend", "pytorch", "-report_time",
    ]).lines  # fmt: skip
    seconds = re.findall(r"(?:Step 0 time|including all) \(s\): ([\d.]+)", str(lines))
    return [joined(line.split(" ")) for line in lines_of(output)], sum(map(float, seconds))


def eole_curve(work: Workload, settings: dict, minutes: float, points: int = 3) -> Curve:
    """One run, annealed to end at about that time."""
    name = f"eole-{work.dataset}"

    def train(updates: int) -> list[float]:
        command = trainers.eole(
            work, fresh(name), "Rotary", train_steps=updates, decay_method="cosine",
            warmup_steps=updates // 10, save_checkpoint_steps=updates // points, **settings,
        )  # fmt: skip
        lines = watch(command).lines
        return [at for at, line in lines if re.search(trainers.UPDATE_LINES["eole"], line)]

    probe = train(150)
    stride = round((60 * minutes - probe[0]) * 140 / (probe[149] - probe[9]) / points)
    times = train(stride * points)
    curve = []
    for update in range(stride, len(times) + 1, stride):
        outputs, _ = eole_translate(work, RUNS / name / f"step_{update}")
        curve.append((times[update - 1] / 60, bleu(work, outputs)))
    return curve


def seqtrain_curve(work: Workload, budgets: list[float]) -> Curve:
    """One run for each budget. Its time includes its start and its validation."""
    curve = []
    for minutes in budgets:
        keys = [f"train.max_minutes={minutes}", "train.valid_every=null", "model.dropout=auto"]
        keys.append(f"task.bleu_tokenizer={work.bleu_tokenizer}")
        run = fresh(f"seqtrain-{work.dataset}")
        lines = watch(trainers.seqtrain(work, run, *keys)).lines
        (row,) = (row for row in seqtrain.Run(run).metrics if row["split"] == "valid")
        curve.append((lines[-1][0] / 60, row["bleu"]))
    return curve


def plot(corpora: dict[str, dict[str, Curve]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure = pyplot.figure(figsize=(8, 3.2), layout="constrained")
    for number, (corpus, curves) in enumerate(corpora.items(), 1):
        axes = figure.add_subplot(1, len(corpora), number, title=corpus)
        for name, curve in curves.items():
            axes.plot(*zip(*curve, strict=True), marker="o", label=name)
        axes.set(xlabel="Minutes since launch", ylabel="Validation BLEU", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, metadata={"Date": None})


def compare(minutes: float) -> None:
    budgets = [share * minutes for share in _SHARES_OF_EOLES_TIME]
    corpora = {
        corpus: {
            "seqtrain": seqtrain_curve(work, budgets),
            "Eole": eole_curve(work, EOLE_SETTINGS[corpus], minutes),
        }
        for corpus, work in QUALITY.items()
    }
    (RUNS / "curves.json").write_text(json.dumps(corpora))
    rows = [
        [corpus, name, " · ".join(f"{at:.1f}: {score:.1f}" for at, score in curve)]
        for corpus, curves in corpora.items()
        for name, curve in curves.items()
    ]
    print_table(["Corpus", "Trainer", "Minutes: BLEU"], rows)
    plot(corpora, RUNS / "bleu.svg")
    print(f"plot: {RUNS / 'bleu.svg'}")
