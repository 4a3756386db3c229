"""Validation BLEU against minutes for seqtrain and Eole, then the speed of decoding."""

import json
import re
import shutil
import time
from pathlib import Path

import sacrebleu

import seqtrain
from benchmarks.peers import trainers
from benchmarks.peers.environments import HOME, python_of
from benchmarks.peers.workload import QUALITY as WORK
from benchmarks.peers.workload import lines_of
from benchmarks.watch import SEQTRAIN, print_table, spread, watch
from seqtrain.allocator import tune_memory

RUNS = HOME / "runs"
Curve = list[tuple[float, float]]  # minutes since the launch, and BLEU
# The best of the trials in docs/benchmarks.md.
EOLE_SETTINGS = {"batch_size": 1240, "learning_rate": 3e-3, "dropout": [0.0], "weight_decay": 0.1}


def fresh(name: str) -> Path:
    shutil.rmtree(RUNS / name, ignore_errors=True)
    RUNS.mkdir(exist_ok=True)
    return RUNS / name


def bleu(outputs: list[str]) -> float:
    references = [lines_of(WORK.text("valid.target"))]
    return sacrebleu.corpus_bleu(outputs, references, tokenize="none", force=True).score


def joined(pieces: list[str]) -> str:
    return "".join(pieces).replace("\u2581", " ").strip()


def eole_translate(model: Path) -> tuple[list[str], float]:
    """Also return the seconds that Eole itself reports, which leave out its start."""
    output = RUNS / "eole.txt"
    lines = watch([
        python_of("eole"), "-c", trainers.EOLE, "predict", "-model_path", model,
        "-src", WORK.folder / "valid.source", "-output", output, "-beam_size", 5,
        "-batch_size", 64, "-max_length", 80, "-self_attn_backend", "pytorch", "-report_time",
    ]).lines  # fmt: skip
    seconds = re.findall(r"(?:Step 0 time|including all) \(s\): ([\d.]+)", str(lines))
    return [joined(line.split(" ")) for line in lines_of(output)], sum(map(float, seconds))


def eole_curve(minutes: float, points: int = 5) -> Curve:
    """One run, annealed to end at about that time."""

    def train(updates: int) -> list[float]:
        command = trainers.eole(
            WORK, fresh("eole"), "Rotary", train_steps=updates, decay_method="cosine",
            warmup_steps=updates // 10, save_checkpoint_steps=updates // points, **EOLE_SETTINGS,
        )  # fmt: skip
        lines = watch(command).lines
        return [at for at, line in lines if re.search(trainers.UPDATE_LINES["eole"], line)]

    probe = train(150)
    stride = round((60 * minutes - probe[0]) * 140 / (probe[149] - probe[9]) / points)
    times = train(stride * points)
    return [
        (times[update - 1] / 60, bleu(eole_translate(RUNS / f"eole/step_{update}")[0]))
        for update in range(stride, len(times) + 1, stride)
    ]


def seqtrain_curve(budgets: list[float]) -> Curve:
    """One run for each budget. Its time includes its start and its validation."""
    curve = []
    for minutes in budgets:
        keys = [f"train.max_minutes={minutes}", "train.valid_every=null", "model.dropout=auto"]
        keys.append("task.bleu_tokenizer=none")
        lines = watch(trainers.seqtrain(WORK, fresh("seqtrain"), *keys)).lines
        (row,) = (r for r in seqtrain.Run(RUNS / "seqtrain").metrics if r["split"] == "valid")
        curve.append((lines[-1][0] / 60, row["bleu"]))
    return curve


def plot(curves: dict[str, Curve], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.4), layout="constrained")
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker="o", label=name)
    axes.set(xlabel="Minutes since launch", ylabel="Validation BLEU", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def compare_training(minutes: float) -> None:
    curves = {
        "Eole": eole_curve(minutes),
        "seqtrain": seqtrain_curve([share * minutes for share in (0.06, 0.13, 0.235, 0.48)]),
    }
    (RUNS / "curves.json").write_text(json.dumps(curves))
    rows = [[n, " · ".join(f"{m:.1f}: {b:.1f}" for m, b in c)] for n, c in curves.items()]
    print_table(["Trainer", "Minutes: BLEU"], rows)
    plot(curves, RUNS / "bleu.svg")
    print(f"plot: {RUNS / 'bleu.svg'}")


def compare_decoding(rounds: int) -> None:
    """On the models that `compare_training` has left."""
    import ctranslate2

    tune_memory()  # as `seqtrain predict` does
    sources, model = lines_of(WORK.text("valid.source")), seqtrain.load(RUNS / "seqtrain")
    pieces = [line.split(" ") for line in lines_of(WORK.folder / "valid.source")]

    def timed(translate):
        started = time.monotonic()
        return translate(), time.monotonic() - started

    def exported(*flags: str):
        target = fresh("ctranslate2")
        export = ["export", RUNS / "seqtrain", "--format=ctranslate2", "--output", target]
        watch([*SEQTRAIN, *export, *flags])
        translator = ctranslate2.Translator(str(target), intra_threads=2)
        return lambda: [
            joined(result.hypotheses[0])
            for result in translator.translate_batch(pieces, beam_size=5, max_batch_size=64)
        ]

    full, int8 = exported(), exported("--int8")
    decoders = {
        "seqtrain": lambda: timed(lambda: model.predict(sources)),
        "Eole": lambda: eole_translate(RUNS / "eole"),
        "seqtrain's model in CTranslate2": lambda: timed(full),
        "The same in int8": lambda: timed(int8),
    }
    results = [{name: decode() for name, decode in decoders.items()} for _ in range(rounds)]
    rows = [
        [n, spread([len(sources) / r[n][1] for r in results]), f"{bleu(results[0][n][0]):.1f}"]
        for n in decoders
    ]
    print_table(["Decoder", "Sentences/s", "BLEU"], rows)
