"""A system's scores on a corpus with their intervals, and a test against another's."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from seqtrain.data.corpus import TAG, Corpus
from seqtrain.data.files import Reading
from seqtrain.data.ragged import Array
from seqtrain.data.strings import normalize
from seqtrain.errors import UserError
from seqtrain.inference import resampling
from seqtrain.inference.error_report import System, page
from seqtrain.inference.evaluate import evaluated
from seqtrain.inference.files import lines_of
from seqtrain.inference.runner import Runner
from seqtrain.progress import count, log
from seqtrain.store.files import one_line
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import BY_TOKEN, Statistics, find_metrics
from seqtrain.text.output import Output

_SCORING_KEYS = ("bleu_tokenizer", "rouge_stemming", "merge_references")


@dataclass(frozen=True)
class Assessment:
    name: str
    runner: Runner
    evaluation: Evaluation
    samples: resampling.Samples

    @classmethod
    def of_model(cls, name: str, runner: Runner, corpus: Corpus) -> "Assessment":
        evaluation = evaluated(runner, corpus)
        runner.log_findings()
        if not runner.searches:
            return cls(name, runner, evaluation, resampling.of_task(runner, evaluation))
        samples = resampling.of_tokens(runner, corpus, evaluation)
        samples |= resampling.of_outputs(runner.scorer, evaluation)
        return cls(name, runner, evaluation, samples)

    @classmethod
    def of_file(cls, path: Path, runner: Runner, corpus: Corpus) -> "Assessment":
        """Another system's outputs, one a line, by the runner's metrics."""
        require_outputs(runner, "--hypotheses")
        scorer = runner.scorer
        if left_out := [metric.name for metric in scorer.metrics if metric.takes_candidates]:
            log.info("%s has one output an example, so no %s", path, ", ".join(left_out))
        scorer = replace(scorer, metrics=[m for m in scorer.metrics if m.name not in left_out])
        texts = list(corpus.texts())
        clean = normalize if runner.config.data.normalize else str
        lines = list(map(clean, lines_of(path, runner.config, Reading())))
        if len(lines) != len(texts):
            raise UserError(
                f"{path} has {count(len(lines), 'line')}, and the data has "
                f"{count(len(texts), 'example')}. Give one line for each, as --output writes them."
            )
        outputs = list(map(Output, lines))
        metrics = {"examples": len(texts), **scorer.scores(outputs, texts)}
        evaluation = Evaluation(metrics, outputs, texts)
        return cls(str(path), runner, evaluation, resampling.of_outputs(scorer, evaluation))

    @property
    def intervals(self) -> dict[str, resampling.Interval]:
        return {name: resampling.interval(samples) for name, samples in self.samples.items()}

    def log_intervals(self) -> None:
        if spans := [f"{k} {low:.4g} to {high:.4g}" for k, (low, high) in self.intervals.items()]:
            log.info("95%% intervals: %s", ", ".join(spans))

    def p_values(self, rival: "Assessment") -> dict[str, float]:
        """For each score that both have, and for BLEU and chrF."""
        if _words(self.evaluation) != _words(rival.evaluation):
            raise UserError(
                "the two runs have different data. Name files with --source and --target."
            )
        ours, theirs = self._comparable(rival), rival._comparable(self)
        return {
            name: resampling.p_value(samples, theirs[name][1], score - theirs[name][0])
            for name, (score, samples) in ours.items()
            if name in theirs
        }

    def _comparable(self, other: "Assessment") -> dict[str, tuple[float, Array]]:
        is_alike = self.runner.vocabulary.digests == other.runner.vocabulary.digests
        found = {
            name: (float(self.evaluation.metrics[name]), samples)
            for name, samples in self.samples.items()
            if is_alike or name not in BY_TOKEN
        }
        usual = self._usual_statistics().items()
        return found | {name: (each.of(), resampling.of_sums(each)) for name, each in usual}

    def _usual_statistics(self) -> dict[str, Statistics]:
        """BLEU and chrF, where they are not among its metrics."""
        if not isinstance(self.evaluation.outputs[0], Output):
            return {}
        lacking = [name for name in ("bleu", "chrf") if name not in self.samples]
        scorer = replace(
            self.runner.scorer, metrics=find_metrics(lacking, self.runner.bleu_tokenizer)
        )
        return scorer.statistics(self.evaluation.outputs, self.evaluation.texts)

    def write_outputs(self, stream: TextIO) -> None:
        as_line = self.runner.as_line
        stream.writelines(f"{one_line(as_line(output))}\n" for output in self.evaluation.outputs)

    def write_report(self, stream: TextIO, rival: "Assessment | None") -> None:
        scorer = self.runner.scorer
        ours = System(self.name, scorer, self.evaluation)
        theirs = System(rival.name, scorer, rival.evaluation) if rival else None
        stream.writelines(f"{line}\n" for line in page(ours, theirs, self.intervals))


def scoring_like(rival: Runner, runner: Runner) -> Runner:
    """Return the rival with the runner's metrics beside its own, and counted in the same way."""
    ours, theirs = (each.config.task.arguments() for each in (runner, rival))
    if not ("metrics" in ours and "metrics" in theirs):
        return rival
    values = {f"task.{name}": ours[name] for name in _SCORING_KEYS}
    metrics = list(dict.fromkeys([*theirs["metrics"], *ours["metrics"]]))
    return rival.with_values(values | {"task.metrics": metrics})


def require_outputs(runner: Runner, option: str) -> None:
    if not (runner.searches and runner.scorer.metrics):
        raise UserError(f"{option} needs outputs to score. Set task.metrics=[bleu,chrf].")


def _words(evaluation: Evaluation) -> list[list[str]]:
    return [text.split() for row in evaluation.texts for name, text in row.items() if name != TAG]
