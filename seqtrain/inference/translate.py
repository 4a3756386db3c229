"""Translate a file or a folder of them with a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from seqtrain.data.config import DataConfig
from seqtrain.data.files import Reading, regular_file
from seqtrain.data.formats.source import Source
from seqtrain.documents.formats import FORMATS, format_of
from seqtrain.documents.translator import IN_PIECES, Translator
from seqtrain.documents.units import Job
from seqtrain.errors import UserError
from seqtrain.inference.files import outputs_beside
from seqtrain.inference.runner import Runner
from seqtrain.progress import Progress, count, log
from seqtrain.text.output import Output

_AT_ONCE = 1000  # texts


@dataclass(frozen=True)
class Summary:
    """What `translate_file` has done.

    Attributes:
        files: How many it has written.
        units: How many messages, segments, cells or paragraphs it has translated.
        flagged: How many of them have a reason for review.
        flags: How often each reason occurs.
    """

    files: int
    units: int
    flagged: int
    flags: dict[str, int]

    def __str__(self) -> str:
        reasons = ", ".join(f"{flag} {number:,}" for flag, number in self.flags.items())
        done = f"{count(self.units, 'unit')} in {count(self.files, 'file')}"
        return f"translated {done}; {self.flagged:,} to review" + (
            f" ({reasons})" if reasons else ""
        )


def translate_path(runner: Runner, path: Path, output: Path, review_below: float | None) -> Summary:
    config = runner.config
    if not config.fields("evaluate").is_text_pair:
        raise UserError("translate needs a model that turns one text into another.")
    if review_below is not None:
        check_threshold(runner, review_below)
    files = _files_in(path) if path.is_dir() else [regular_file(path, "the input")]
    outputs = outputs_beside(files, [runner.loaded])
    with Progress("translating", unit="texts") as progress:
        search = _Search(runner, progress)
        translator = translator_of(runner, search, review_below)

        def written(file: Path) -> bytes:
            search.file = file
            return translated(file, config.data, translator)

        if path.is_dir():
            with outputs.folder(output) as folder:
                copier = Translator(lambda texts: list(map(Output, texts)), protects=True)
                for file in files:  # so that a bad one is found before any work is done
                    translated(file, config.data, copier)
                for file in files:
                    place = folder / file.relative_to(path)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    place.write_bytes(written(file))
        else:
            if FORMATS.get(output.suffix.lower(), format_of(path)) is not format_of(path):
                raise UserError(f"{output} would be a {path.suffix} file. Give it that ending.")
            with outputs.text(output) as stream:
                stream.buffer.write(written(path))
    if translator.flags[IN_PIECES] and not config.decode.protect:
        log.warning(
            "this model cannot keep placeholders and markup in a sentence, so it has got the text "
            "between them. One from +recipe=robust_translation gets whole sentences."
        )
    return Summary(len(files), translator.units, translator.flagged, dict(+translator.flags))


def check_threshold(runner: Runner, review_below: float) -> None:
    if not (review_below == 0 or 1 < review_below <= 100):
        raise UserError("--review-below is a chrF from 0 to 100, such as 50, and not a share.")
    if review_below and not runner.loaded.confidence:
        raise UserError(
            "--review-below needs a confidence, which this model lacks. A run that starts from it "
            "with train.init_from gets one, if it has task.metrics and 10 validation pairs. "
            "--review-below 0 marks only the units with flags."
        )


def _files_in(folder: Path) -> list[Path]:
    everything = sorted(path for path in folder.rglob("*") if path.is_file())
    visible = [p for p in everything if not any(n[0] == "." for n in p.relative_to(folder).parts)]
    files = [path for path in visible if path.suffix.lower() in FORMATS]
    if not files:
        raise UserError(f"{folder} has no file to translate. These are: {', '.join(FORMATS)}.")
    if others := sorted({*visible} - {*files}):
        log.info("%s of other formats left out, such as %s", count(len(others), "file"), others[0])
    return files


def translator_of(
    runner: Runner, search: Callable[[Sequence[str]], Sequence[Output]], review_below: float | None
) -> Translator:
    protection = runner.generator.steps.segmenter.protection
    return Translator(search, runner.config.decode.protect, protection, runner.review, review_below)


def translated(file: Path, data: DataConfig, translator: Translator) -> bytes:
    source = Source(file, ("source",), replace(data.format(), normalize=False), Reading())
    job = Job(source, data.languages, translator, translator.count_as_left, translator.review_below)
    return format_of(file)(job)


@dataclass
class _Search:
    runner: Runner
    progress: Progress
    file: Path = Path()

    def __call__(self, texts: Sequence[str]) -> list[Output]:
        inputs = self.runner.inputs
        outputs = []
        for start in range(0, len(texts), _AT_ONCE):
            some = texts[start : start + _AT_ONCE]
            inputs.places = {n: f"{self.file}, at {text[:40]!r}" for n, text in enumerate(some)}
            outputs += self.runner.answers(inputs.examples([{inputs.fields[0]: t} for t in some]))
            self.progress.advance(len(some))
        return outputs
