"""All the models of one server, and the choice among them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from seqtrain.data.languages import same_language, same_written_language, standard_code
from seqtrain.errors import UserError
from seqtrain.inference.runner import Runner
from seqtrain.server.metrics import Counters
from seqtrain.server.refusals import Refusal
from seqtrain.server.scheduler import Scheduler
from seqtrain.server.served import Served
from seqtrain.store.kinds import enclosing_run

# A batch of these takes about as long as a client can be asked to wait for its turn.
_BATCH_TOKENS = 1024
_BATCH_TOKENS_ON_GPU = 16_384


class Catalogue:
    def __init__(self, models: Sequence[Served]) -> None:
        self.models = models
        self.translators = [m for m in models if m.kind == "translator" and m.languages[1]]

    def named(self, name: str, *kinds: str) -> Served:
        fitting = [model for model in self.models if model.kind in kinds]
        found = next((model for model in fitting if model.name == name), None)
        if not found:
            names = ", ".join(model.name for model in fitting)
            offer = f"These fit: {names}" if names else "None of this kind is served"
            raise Refusal(f"there is no such model for this request. {offer}.", 404, "model")
        return found

    def pairs(self) -> dict[str, list[str]]:
        """The targets of each language. A model without a source language reads all the others."""
        languages = [code for model in self.translators for code in model.languages if code]
        return {
            source: sorted({str(model.languages[1]) for model in self._reading(source)} - {source})
            for source in sorted(set(languages))
        }

    def _reading(self, source: str) -> list[Served]:
        return [m for m in self.translators if same_written_language(m.languages[0], source)]

    def writing(self, target: str, source: str | None = None) -> list[Served]:
        """Those for the very regions come first, and otherwise those that were named first."""
        codes = standard_code(source or ""), standard_code(target)
        candidates = self.translators if source is None else self._reading(source)
        found = [
            m for m in candidates if codes[1] and same_written_language(m.languages[1], target)
        ]
        if not found or (source is not None and not codes[0]):
            raise Refusal(f"there is no model for these languages. {self._offer()}")

        def distance(model: Served) -> int:
            sides = zip(codes, model.languages, strict=True)
            return sum(not (ours and same_language(asked, ours)) for asked, ours in sides if asked)

        return sorted(found, key=distance)

    def _offer(self) -> str:
        pairs = [f"{source} to {to}" for source, targets in self.pairs().items() for to in targets]
        offer = f"These are served: {', '.join(pairs) or 'none'}."
        others = [m.name for m in self.models if m.kind == "translator" and not m.languages[1]]
        if others:
            offer += f" The languages of {', '.join(others)} are unknown, so name it as model."
        return offer


@contextmanager
def opened(runners: dict[Path, Runner], metrics: Counters) -> Iterator[Catalogue]:
    models: list[Served] = []
    with ExitStack() as stack:
        for folder, runner in runners.items():
            name = _name_of(folder)
            if any(model.name.partition(":")[0] == name for model in models):
                raise UserError(
                    f"two models would be served as {name}. Rename {folder}, or link to it."
                )
            _require_servable(runner, folder)
            stack.enter_context(runner.shared_by_threads())
            tokens = _BATCH_TOKENS_ON_GPU if runner.is_on_gpu else _BATCH_TOKENS
            on_batch = metrics.batch_examples.labels(name).observe
            scheduler = Scheduler(tokens, runner.batches_at_once, on_batch)
            stack.enter_context(closing(scheduler))
            models += [Served(*each, scheduler) for each in _by_tag(name, runner)]
        yield Catalogue(models)


def _name_of(folder: Path) -> str:
    """A run's `model/` has the name of the run. A Hugging Face model keeps its whole name."""
    if not folder.expanduser().exists():
        return str(folder)
    path = Path(os.path.abspath(folder))
    return path.parent.name if path.name == "model" and enclosing_run(path) else path.name


def _require_servable(runner: Runner, folder: Path) -> None:
    fields = runner.inputs.types.values()
    if len(fields) > 1 and any(field.is_path for field in fields):
        raise UserError(f"{folder} reads audio beside other fields, which no protocol here has.")


def _by_tag(name: str, runner: Runner) -> Iterator[tuple[str, Runner]]:
    """The plain name is for the model's usual tag or for none, if it can do with that."""
    tags = list(dict.fromkeys(runner.config.data.training_tags))
    if runner.config.decode.tag or None in tags:
        yield name, runner
    elif len(tags) == 1:
        yield name, runner.with_values({"decode.tag": tags[0]})
    for tag in filter(None, tags if len(tags) > 1 else []):
        yield f"{name}:{tag}", runner.with_values({"decode.tag": tag})
