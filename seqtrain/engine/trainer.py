"""The training loop."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch

from seqtrain.data.corpus import Corpus
from seqtrain.data.plan import Plan
from seqtrain.distributed.failures import DoesNotFit
from seqtrain.distributed.signals import StopRequest
from seqtrain.engine.callbacks import Callbacks
from seqtrain.engine.checkpoints import Checkpoints, writing
from seqtrain.engine.evaluation import Evaluator
from seqtrain.engine.fast_path import FastPath
from seqtrain.engine.feeder import UpdateSpec
from seqtrain.engine.loggers.reporter import Reporter
from seqtrain.engine.memory import peak_bytes
from seqtrain.engine.optimizers import Optimizer
from seqtrain.engine.plateau import Hold, has_stopped_gaining
from seqtrain.engine.schedule import Limits, ScheduleConfig
from seqtrain.engine.selector import Selector
from seqtrain.engine.state import State
from seqtrain.engine.train_step import StepResult, TrainStep
from seqtrain.errors import Interrupted, RunError
from seqtrain.progress import TRAINING, Progress, log
from seqtrain.tasks.evaluation import Evaluation
from seqtrain.tasks.metrics import Metrics

MAX_SKIP_STREAK = 10
_LOSS_SCALE_PERIOD = 2000
_FIGURES = 3
_MOST_DRIFT = 1e-5  # cards of two generations may round an optimizer step differently


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    limits: Limits
    hold: Hold | None
    schedule: ScheduleConfig
    peak_lr: float
    clip_norm: float | None
    log_every: int
    valid_every: int | None
    save_every: int | None
    save_every_minutes: float | None
    test_data: str | None  # a name that changes with it


@dataclass(kw_only=True)
class Trainer:
    """Every rank runs the same loop and takes the same decisions. Only rank 0 has a reporter."""

    settings: LoopSettings
    plan: Plan
    step: TrainStep
    optimizer: Optimizer
    evaluator: Evaluator
    selector: Selector
    checkpoints: Checkpoints
    valid: Mapping[str | None, Corpus]  # None names the main set
    test: Corpus | None
    state: State
    stop: StopRequest
    callbacks: Callbacks
    fit_confidence: Callable[[Evaluation], dict[str, Any] | None]
    fast_paths: Sequence[FastPath] = ()
    ideal_seconds: float | None = None  # on GPUs: for the matrix products of a target token
    notes: Sequence[str] = ()  # on its first weights, for the plan
    reporter: Reporter | None = None

    def __post_init__(self) -> None:
        self.parallel, self.replica = self.step.parallel, self.step.replica
        self._first_update = self.state.update
        self._clock = self._saved_at = time.monotonic()

    def run(self, after_update: Callable[[], None] = lambda: None) -> int:
        """Train to the end, and return the update of the best model."""
        state, settings = self.state, self.settings
        self._catch_up()
        if state.validation_due and not state.update:  # the starting model, as a baseline
            self._save()
            self._validate()
        self._clock = self._saved_at = time.monotonic()
        total = 1.0 if settings.limits != Limits() else None
        with Progress(TRAINING, total, done=self._share_done()) as bar:
            while True:
                if state.validation_due:
                    self._validate()
                if self.done:
                    break
                outcome, lr = self._update()
                after_update()
                if _is_power_of_two(state.update - self._first_update):  # often at first
                    self._compare_ranks()
                self._log_callbacks(self.callbacks.after_update())
                signal, save_is_due = self._agree()
                bar.done = self._share_done()
                bar.note = f"update {state.update:,}, epoch {state.epoch}"

                state.validation_due = self.done or _every(settings.valid_every, state.update)
                if self.done or _every(settings.log_every, state.update):
                    self._log(outcome, lr)
                if signal or state.validation_due or save_is_due:
                    self._save()
                if signal:
                    raise Interrupted(signal)
        return self._finish()

    def _catch_up(self) -> None:
        """A checkpoint is written before callbacks hear of its validation, so they hear again."""
        state = self.state
        if state.for_callbacks:
            values = self.callbacks.after_validation(state.for_callbacks)
            self._log_callbacks({} if state.finished_under else values)
        if state.finished_under not in (None, self._ends):
            state.stopped = False

    @property
    def _ends(self) -> list[float | None]:
        return [*astuple(self.settings.limits), self.selector.patience]

    @property
    def done(self) -> bool:
        return self._progress() >= 1 or self.selector.has_lost_patience or self.state.stopped

    def _progress(self, ahead: int = 0) -> float:
        """How far the run is through its schedule, now or `ahead` updates from now."""
        hold = self.settings.hold
        return hold.progress(self._used(ahead), self.state.plateau) if hold else self._used(ahead)

    def _share_done(self) -> float:
        hold = self.settings.hold
        return hold.share_done(self._used(), self.state.plateau) if hold else self._used()

    def _used(self, ahead: int = 0) -> float:
        """How far it is towards its nearest limit."""
        state = self.state
        epochs = state.epoch - 1 + (state.step + ahead) / len(self.plan.epoch(state.epoch))
        seconds = state.elapsed + ahead * max(0.01, state.seconds / max(1, state.update))
        return self.settings.limits.progress(state.update + ahead, epochs, seconds)

    def _update(self) -> tuple[StepResult, float]:
        state = self.state
        settings = self.settings
        started = time.monotonic()
        if state.step >= len(self.plan.epoch(state.epoch)):
            state.epoch += 1
            state.step = 0
        work, upcoming = self._work(0), self._work(1)
        assert work is not None
        outcome = self._compute(work, upcoming)

        progress = self._progress(), self._progress(ahead=1)
        lr = settings.schedule.rate(settings.peak_lr, state.update + 1, *progress)
        if outcome.finite:
            if settings.clip_norm and outcome.grad_norm > settings.clip_norm:
                self.step.scale(settings.clip_norm / outcome.grad_norm)
            self.optimizer.step(lr)
            state.skip_streak = 0
        else:
            self._skip()
        scales_loss = self.step.precision.dtype == torch.float16
        if scales_loss and _every(_LOSS_SCALE_PERIOD, state.update + 1):
            state.loss_scale *= 2
        self._count(work, outcome, self.parallel.of_main(time.monotonic() - started))
        return outcome, lr

    def _compute(self, spec: UpdateSpec, upcoming: UpdateSpec | None) -> StepResult:
        def compute() -> StepResult:
            state = self.state
            result, state.loss_scale = self.step.compute_in_range(spec, state.loss_scale, upcoming)
            return result

        try:
            return self.step.precision.run(compute, lambda result: result.finite)
        except DoesNotFit:
            if self.state.update and not self.replica.sharded:  # or else one rank is here alone
                self._save()
            raise

    def _work(self, ahead: int) -> UpdateSpec | None:
        epoch = self.plan.epoch(self.state.epoch)
        step = self.state.step + ahead
        seed = self.plan.seed, self.state.epoch, step
        return UpdateSpec(epoch[step], seed) if step < len(epoch) else None

    def _skip(self) -> None:
        state = self.state
        state.skipped += 1
        state.skip_streak += 1
        log.warning("update %d is skipped: its loss or gradient is not finite", state.update + 1)
        if state.skip_streak >= MAX_SKIP_STREAK:
            self._save()
            raise RunError(
                f"the loss or gradient was not finite in {MAX_SKIP_STREAK} updates in a row. The "
                f"last good checkpoint is {self.checkpoints.folder.checkpoint(state.update)}. "
                "Start again in another run.dir, with a lower optim.lr or a longer "
                "schedule.warmup_updates."
            )

    def _count(self, work: UpdateSpec, outcome: StepResult, seconds: float) -> None:
        state = self.state
        state.update += 1
        state.step += 1
        state.finished_under = state.tested = state.for_callbacks = None
        state.examples += len(work.indices)
        state.target_tokens += outcome.target_tokens
        state.seconds += seconds
        added = {"seconds": seconds, "tokens": outcome.target_tokens}
        if self.ideal_seconds is not None:
            added |= {"ideal": self.ideal_seconds * outcome.target_tokens, "waited": outcome.waited}
        if outcome.finite:
            for name, count in outcome.counts.items():
                added |= {f"sum/{name}": outcome.sums[name], f"count/{name}": count}
        for key, value in added.items():
            state.window[key] = state.window.get(key, 0) + value

    def _agree(self) -> tuple[int, bool]:
        """Take rank 0's clock. Return any rank's signal, and whether it is time to save."""
        now = time.monotonic()
        settings = self.settings
        seconds = {"passed": now - self._clock, "unsaved": now - self._saved_at}
        own = seconds if self.parallel.is_main else dict.fromkeys(seconds, 0.0)
        agreed = self.parallel.sum({**own, "signals": self.stop.number})
        self.state.elapsed += agreed["passed"]
        self._clock = now
        signal = max(self.parallel.gather(self.stop.number)) if agreed["signals"] else 0
        overdue = agreed["unsaved"] >= 60 * (settings.save_every_minutes or math.inf)
        return signal, overdue or _every(settings.save_every, self.state.update)

    def _compare_ranks(self) -> None:
        if (drift := self.replica.drift()) > _MOST_DRIFT:
            update = self.state.update
            raise RunError(
                f"the ranks' weights differ by {drift:.1e} after update {update:,}. Those of rank "
                f"0 are kept as the model {self.checkpoints.keep_aside()}, and earlier checkpoints "
                "are intact. Look for code of your own that changes weights on one rank alone, or "
                "try other devices."
            )

    def _log(self, outcome: StepResult, lr: float) -> None:
        state = self.state
        window = self.state.window
        terms = {
            name: window.get(f"sum/{name}", math.nan) / max(1, window.get(f"count/{name}", 0))
            for name in outcome.counts
        }
        values = {
            "loss": sum(terms.values()),
            **(terms if len(terms) > 1 else {}),
            "lr": lr,
            "grad_norm": outcome.grad_norm,
            "examples": state.examples,
            "target_tokens": state.target_tokens,
            "seconds": state.seconds,
            "tokens_per_second": window["tokens"] / window["seconds"],
            "memory_mib": peak_bytes(self.parallel.device) // 2**20,
            "skipped": state.skipped,
        }
        if self.ideal_seconds is not None:
            values["matrix_share"] = window["ideal"] / window["seconds"]
            values["data_wait_share"] = window["waited"] / window["seconds"]
        state.window = {}
        with writing(self.checkpoints.folder, self.parallel):
            if self.reporter:
                self.reporter.row("train", state, values)

    def _log_callbacks(self, values: dict[str, float]) -> None:
        if self.callbacks.members:
            with writing(self.checkpoints.folder, self.parallel):
                if self.reporter and values:
                    self.reporter.record("callbacks", self.state, values)

    def _save(self) -> None:
        state = self.state
        state.overflows_float16 |= self.step.precision.has_widened
        with writing(self.checkpoints.folder, self.parallel):
            if self.reporter:
                state.metrics_bytes = self.reporter.sync()
        if self.checkpoints.has(state.update):
            self.checkpoints.amend(state, self.step.token_limits)
        else:
            self._compare_ranks()
            with Progress("saving a checkpoint"):
                self.checkpoints.save(state, self.step.token_limits)
        self._saved_at = time.monotonic()

    def _evaluate(self, split: str, sets: Mapping[str | None, Corpus]) -> Evaluation:
        """Return that of the first set, with any named set's metrics added as `set/name`."""
        metrics: Metrics = {}
        with self.replica.unsharded() as task:
            results = {name: self.evaluator(task, corpus, split) for name, corpus in sets.items()}
            if self.reporter and split == "valid":
                examples = list(next(iter(sets.values())).spread(_FIGURES))
                self.reporter.figures(self.state.update, task, examples)
        for name, result in results.items():
            with writing(self.checkpoints.folder, self.parallel):
                if self.reporter:
                    self.reporter.evaluation(split, self.state, result, name)
            metrics = result.metrics | metrics
            metrics |= {f"{name}/{key}": value for key, value in result.metrics.items() if name}
        return replace(next(iter(results.values())), metrics=metrics)

    def _validate(self) -> None:
        state = self.state
        validation = self._evaluate("valid", self.valid)
        metrics = validation.metrics
        saved = self.checkpoints.best_model()
        is_warm = self.settings.schedule.is_warm(state.update, self._progress())
        verdict = self.selector.observe(
            state.update, metrics, saved.score if saved else None, is_warm
        )
        if verdict.is_best:
            if not self.checkpoints.has(state.update):
                self._save()
            confidence = self.fit_confidence(validation) if self.parallel.is_main else None
            self.checkpoints.keep_as_best(state.update, verdict.score, confidence)
            if self.reporter:
                self.reporter.best(state.update, metrics)
        self._notice_plateau()
        state.validation_due = False
        state.validated_update = state.update
        state.for_callbacks = metrics if self.callbacks.members else None
        self._save()
        self._log_callbacks(self.callbacks.after_validation(metrics))

    def _notice_plateau(self) -> None:
        state, hold = self.state, self.settings.hold
        if (
            hold
            and hold.is_on(self._used(), state.plateau)
            and has_stopped_gaining(state.validations)
        ):
            state.plateau = self._used()
            log.info("validation has stopped gaining, so the learning rate now anneals")

    def _finish(self) -> int:
        state, settings = self.state, self.settings
        best = self.checkpoints.best_model()
        if state.validated_update != state.update or not (best or state.validations.diverged):
            self._validate()
            best = self.checkpoints.best_model()
        if state.validations.diverged or not best:
            kept = f"The model of update {best.update:,} is intact. " if best else ""
            raise RunError(
                f"the run has diverged: its validation loss at update {state.update:,} is beyond "
                f"all bounds. {kept}Start again in another run.dir, with a lower optim.lr."
            )
        if state.stopped:
            log.info("a callback has stopped the run")
        elif self._progress() < 1:
            log.info(
                "stopping early: no better %s in %s validations",
                self.selector.best_by,
                self.selector.patience,
            )
        if self.test and state.tested != settings.test_data:
            with self.checkpoints.best_weights():
                self._evaluate("test", {None: self.test})
            state.tested = settings.test_data
        state.finished_under = self._ends
        self._save()
        self.checkpoints.best_model()
        return best.update


def _every(period: int | None, update: int) -> bool:
    return period is not None and update % period == 0


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1
