"""A model as the server offers it: by name, by what it reads and writes, and by its languages."""

import functools
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from seqtrain.data.example import Example
from seqtrain.data.languages import Languages, named_language
from seqtrain.data.strings import Fields
from seqtrain.inference.runner import Runner
from seqtrain.server.scheduler import Scheduler
from seqtrain.text.output import Output

_KEPT_SETTINGS = 16
_TAG_OF_LANGUAGE = re.compile(r"[<>_]*(?:2|to[_-]?(?=\w\w))?(.+?)[<>_]*")


class Served:
    """One model with one tag. Its methods block, and many threads may call them."""

    def __init__(self, name: str, runner: Runner, scheduler: Scheduler) -> None:
        self.name = name
        self.runner = runner
        self.config = runner.config
        self._scheduler = scheduler
        self._with_settings = functools.lru_cache(_KEPT_SETTINGS)(self._changed)
        self.kind = _kind(runner)
        self.languages = _languages(runner)

    def _changed(self, settings: tuple[tuple[str, Any], ...]) -> Runner:
        return self.runner.with_values({f"decode.{name}": value for name, value in settings})

    def with_settings(self, **settings: Any) -> Runner:
        """Equal `decode.*` keys give the same runner, so that their requests share batches."""
        changed = {k: v for k, v in settings.items() if v != getattr(self.config.decode, k)}
        return self._with_settings(tuple(sorted(changed.items()))) if changed else self.runner

    def examples(self, texts: Sequence[str]) -> list[Example]:
        inputs = self.runner.inputs
        rows: list[Fields] = [{inputs.fields[0]: text} for text in texts]
        return inputs.examples(rows)

    def answers(
        self, examples: Sequence[Example], has_left: threading.Event, runner: Runner | None = None
    ) -> list[Any]:
        work = (runner or self.runner).answers
        return self._scheduler.run(work, _watched(examples, has_left), has_left)

    def outputs(self, texts: Sequence[str], has_left: threading.Event) -> list[Output]:
        return self.answers(self.examples(texts), has_left)

    def n_best(self, texts: Sequence[str], n: int, has_left: threading.Event) -> list[list[str]]:
        work = self.with_settings(n_best=n).n_best
        lists = self._scheduler.run(work, _watched(self.examples(texts), has_left), has_left)
        return [[hypothesis.text for hypothesis in found] for found in lists]


def _watched(examples: Sequence[Example], has_left: threading.Event) -> list[Example]:
    def is_wanted(ids: object) -> bool:
        return not has_left.is_set()

    return [replace(example, watcher=example.watcher or is_wanted) for example in examples]


def _kind(runner: Runner) -> str:
    """`translator`, `chat`, `text`, `speech` or `embeddings`."""
    fields = runner.inputs.types.values()
    if runner.gives_vectors:
        return "embeddings"
    if any(field.is_path for field in fields):
        return "speech"
    if any(field.holds_messages for field in fields):
        return "chat"
    is_text_pair = runner.config.fields("evaluate").is_text_pair
    return "translator" if runner.searches and is_text_pair else "text"


def _languages(runner: Runner) -> Languages:
    """In a model with several targets, a tag such as `de`, `2de` or `en-de` names one."""
    source, target = runner.config.data.languages
    tag = runner.config.decode.tag
    if target or not tag or not (named := _TAG_OF_LANGUAGE.fullmatch(tag)):
        return source, target
    pair = re.fullmatch(r"([a-z]{2,3})[-_2]([a-z]{2,3})", tag)
    if pair and all(map(named_language, pair.groups())):
        return named_language(pair[1]), named_language(pair[2])
    return source, named_language(tag) or named_language(named[1])
