"""A trained model: raw strings in, raw strings out."""

from collections.abc import Iterable
from typing import Any, overload

from seqtrain.config.compose import with_values
from seqtrain.data.lines import MAX_LINE
from seqtrain.errors import UserError
from seqtrain.inference.loading import Loaded
from seqtrain.inference.runner import Hypothesis, Runner


class Model:
    """What `seqtrain.load` returns. Keyword options are the `decode.*` keys."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._networks = loaded.on_devices()

    def _runner(self, options: dict[str, Any]) -> Runner:
        values = {f"decode.{name}": value for name, value in options.items()}
        config = with_values(self._loaded.config, values) if values else self._loaded.config
        return Runner(config, self._loaded.vocabulary, self._networks)

    @overload
    def predict(self, sources: str, *, prefixes: None = None, **options: Any) -> str: ...

    @overload
    def predict(
        self, sources: Iterable[str], *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[str]: ...

    def predict(
        self, sources: Iterable[str], *, prefixes: Iterable[str] | None = None, **options: Any
    ) -> Any:
        """Return one output for each source, or one for a single string."""
        if options.get("n_best", 1) != 1:
            raise UserError("predict gives one output for each source. For more, call n_best.")
        runner = self._runner(options)
        outputs = runner.predict(runner.examples(_columns(source=sources, prefix=prefixes)))
        runner.warn()
        return outputs[0] if isinstance(sources, str) else outputs

    def n_best(
        self,
        sources: Iterable[str],
        n: int,
        *,
        prefixes: Iterable[str] | None = None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """Return `n` scored outputs for each source, best first."""
        runner = self._runner({**options, "n_best": n})
        lists = runner.n_best(runner.examples(_columns(source=sources, prefix=prefixes)))
        runner.warn()
        return lists

    def score(self, sources: Iterable[str], targets: Iterable[str], **options: Any) -> list[float]:
        """Return the natural log-probability of each target, given its source."""
        runner = self._runner(options)
        rows = _columns(source=sources, target=targets)
        scored = runner.score(runner.examples(rows), [row["target"] for row in rows])
        runner.warn()
        return [hypothesis.log_prob for hypothesis in scored]


def _columns(**columns: Iterable[str] | None) -> list[dict[str, str]]:
    lists = {f: [c] if isinstance(c, str) else list(c) for f, c in columns.items() if c is not None}
    for field, texts in lists.items():
        if len(texts) != len(lists["source"]):
            raise UserError(
                f"{len(lists['source'])} sources need as many of {field}, not {len(texts)}."
            )
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str):
                raise UserError(f"{field} {number} is a {type(text).__name__}, not a string.")
            if len(text) > MAX_LINE or (
                not text.isascii() and text != text.encode(errors="replace").decode()
            ):
                raise UserError(
                    f"{field} {number} is not valid Unicode of at most {MAX_LINE:,} characters."
                )
    return [dict(zip(lists, texts, strict=True)) for texts in zip(*lists.values(), strict=True)]
