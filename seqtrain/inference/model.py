"""A trained model: raw strings in, raw strings out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from seqtrain.config.compose import with_values
from seqtrain.config.fields import embeds
from seqtrain.data.corpus import Example
from seqtrain.data.fields import AUDIO, join_items
from seqtrain.data.lines import MAX_LINE
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.inference.loading import Loaded
from seqtrain.inference.runner import Hypothesis, Runner

# A text, the path of an audio file, or several fields by name.
Source = str | os.PathLike[str] | Mapping[str, str | Sequence[str]]


class Model:
    """What `seqtrain.load` returns. Keyword options are the `decode.*` keys."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._models = loaded.on_devices()

    def _runner(self, options: dict[str, Any]) -> Runner:
        values = {f"decode.{name}": value for name, value in options.items()}
        config = with_values(self._loaded.config, values) if values else self._loaded.config
        return Runner(config, self._loaded.vocabulary, self._models)

    @overload
    def predict(self, sources: Source, *, prefixes: None = None, **options: Any) -> str: ...

    @overload
    def predict(
        self, sources: Iterable[Source], *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[str]: ...

    def predict(
        self, sources: Any, *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> Any:
        """Return one output for each source, or one for a single source. See also `encode`."""
        if embeds(self._loaded.config):
            return self.encode(sources, **options)
        if options.get("n_best", 1) != 1:
            raise UserError("predict gives one output for each source. For more, call n_best.")
        runner = self._runner(options)
        outputs = runner.predict(_examples(runner, sources, prefix=prefixes))
        runner.warn()
        return outputs[0] if _is_single(sources) else outputs

    def encode(self, sentences: Iterable[str], **options: Any) -> Array:
        """Return `[sentences, dim]` vectors of length 1, or one vector for a single string."""
        runner = self._runner(options)
        vectors = runner.encode(_examples(runner, sentences))
        runner.warn()
        return vectors[0] if _is_single(sentences) else vectors

    def n_best(
        self,
        sources: Iterable[Source],
        n: int,
        *,
        prefixes: Iterable[str] | None = None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """Return `n` scored outputs for each source, best first."""
        runner = self._runner({**options, "n_best": n})
        lists = runner.n_best(_examples(runner, sources, prefix=prefixes))
        runner.warn()
        return lists

    def score(
        self, sources: Iterable[Source], targets: Iterable[str], **options: Any
    ) -> list[float]:
        """Return the natural log-probability of each target, given its source."""
        runner, texts = self._runner(options), _listed(targets)
        runner.seq2seq()
        scored = runner.score(_examples(runner, sources, target=texts), texts)
        runner.warn()
        return [hypothesis.log_prob for hypothesis in scored]


def _is_single(values: object) -> bool:
    return isinstance(values, str | os.PathLike | Mapping)


def _listed(values: Any) -> list[Any]:
    return [values] if _is_single(values) else list(values)


def _examples(runner: Runner, sources: Any, **columns: Iterable[str] | None) -> list[Example]:
    fields, lists = runner.inputs.fields, runner.config.data.lists
    rows = [_named(source, fields, number) for number, source in enumerate(_listed(sources), 1)]
    for field, texts in {f: _listed(c) for f, c in columns.items() if c is not None}.items():
        if len(texts) != len(rows):
            raise UserError(f"{len(rows)} sources need as many of {field}, not {len(texts)}.")
        rows = [{**row, field: text} for row, text in zip(rows, texts, strict=True)]
    for number, row in enumerate(rows, 1):
        for field, value in row.items():
            if field in lists:
                items = value if isinstance(value, list | tuple) else [value]
                row[field] = join_items([_text(item, f"{field} {number}") for item in items])
            else:
                is_path = field == AUDIO and isinstance(value, os.PathLike)
                row[field] = _text(os.fspath(value) if is_path else value, f"{field} {number}")
    return runner.inputs.examples(rows)


def _named(source: Any, fields: tuple[str, ...], number: int) -> dict[str, Any]:
    given = source if isinstance(source, Mapping) else {fields[0]: source}
    if not set(fields) <= set(given):
        raise UserError(f"source {number} has to be a dict with the keys {', '.join(fields)}.")
    return {field: given[field] for field in fields}


def _text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"{name} is a {type(text).__name__}, not a string.")
    if len(text) > MAX_LINE or text != text.encode(errors="replace").decode():
        raise UserError(f"{name} is not valid Unicode of at most {MAX_LINE:,} characters.")
    return text
