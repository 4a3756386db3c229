"""The model of `task.teacher`, and the outputs that it writes on all of this machine's devices."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from seqtrain.config.plugins import named_code
from seqtrain.config.schema import Config
from seqtrain.config.stored import read_config, with_stored_glossary
from seqtrain.config.tree import keys_of
from seqtrain.data.corpus import Corpus
from seqtrain.data.example import Example
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.files import Files, Format
from seqtrain.data.ragged import Array
from seqtrain.data.selection import Selection
from seqtrain.data.texts import Texts
from seqtrain.distributed.devices import local_hardware, pass_tokens, under_torchrun
from seqtrain.engine.evaluation import in_batches, on_devices
from seqtrain.engine.generators import preserved_generators
from seqtrain.engine.precision import Precision
from seqtrain.engine.state import TokenLimits
from seqtrain.engine.train_step import too_large
from seqtrain.errors import UserError
from seqtrain.progress import Progress
from seqtrain.store.cache import cached, digest, fingerprint
from seqtrain.store.files import as_json, write_text
from seqtrain.store.kinds import find_model
from seqtrain.store.layout import WEIGHTS
from seqtrain.tasks.task import Task
from seqtrain.text.output import is_finite
from seqtrain.training import build
from seqtrain.training.code import code_fingerprints
from seqtrain.training.corpora import evaluation_corpus, long_inputs
from seqtrain.training.glossaries import terms_of
from seqtrain.training.limits import MOST_LOST
from seqtrain.training.loading import Loaded, ensemble_of, load_folder
from seqtrain.training.sources import source_tag
from seqtrain.vocab.vocabulary import Vocabulary

_CHUNK = 2000  # examples in one entry of the cache, which is all that an interruption loses
_OUTPUTS = "teacher-outputs.jsonl"


def teachers_folders(config: Config) -> list[Path]:
    teachers = config.distillation.teachers if config.distillation else []
    return [find_model(Path(path), "task.teacher") for path in teachers]


def load_teacher(config: Config) -> Loaded:
    """Its own code is trusted only where the student's config names the same."""
    folders = teachers_folders(config)
    loaded = ensemble_of(
        [load_folder(folder, named_code(keys_of(config))) for folder in folders], folders
    )
    ours, theirs = (list(c.fields("train").types.items()) for c in (config, loaded.config))
    if not loaded.config.task.writes_text or [f for _, f in ours] != [f for _, f in theirs]:
        raise UserError(
            f"task.teacher: {folders[0]} reads and writes other fields than this run, which has "
            f"{', '.join(name for name, _ in ours)}. Set data.sources as it has them."
        )
    return loaded


def identity_of_teacher(config: Config) -> str:
    """All that decides what the teacher writes, and nothing else of its run."""
    parts = []
    for folder in teachers_folders(config):
        stored = read_config(folder, named_code(keys_of(config))).config
        teacher = with_stored_glossary(stored, folder)
        keys = asdict(teacher.decode) | {"glossary": terms_of(teacher)}
        search = {name: value for name, value in keys.items() if value}  # later keys start as off
        weights = fingerprint(folder / WEIGHTS)
        code = code_fingerprints(teacher)
        classes = [code.get(part.import_path) for part in (teacher.model, teacher.task)]
        parts.append([weights, Vocabulary.load(folder).digests, search, classes])
    return digest(parts)


class Writer:
    """The teacher is loaded only once an output is missing from the cache."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._identity = identity_of_teacher(config)
        is_auto = config.decode.too_long == "auto"
        self._may_cut = (config.data if is_auto else config.decode).too_long == "truncate"

    @functools.cached_property
    def _teacher(self) -> tuple[Loaded, list[Task]]:
        parallel = self._config.parallel
        parallel = replace(parallel, devices="auto") if under_torchrun() else parallel
        with preserved_generators(torch.device(local_hardware(parallel).device_type)):
            loaded = load_teacher(self._config)
            plain = replace(loaded.config.decode, n_best=1)
            plain = replace(plain, too_long="truncate") if self._may_cut else plain
            config = replace(loaded.config, decode=plain, parallel=parallel)
            loaded = replace(loaded, config=config)
            tasks = [
                build.build_task(config, model, loaded.vocabulary).to(
                    next(model.parameters()).device
                )
                for model in loaded.on_devices()
            ]
        return loaded, [task.eval() for task in tasks]

    def rewritten(self, selections: Sequence[Selection]) -> Selection:
        """Return one selection, with the teacher's output as the target of each source."""
        first = selections[0]
        data = self._config.data
        contents = [
            [s.texts.fingerprint, s.tag, np.flatnonzero(s.chosen).tolist()] for s in selections
        ]
        name = f"teacher-outputs-{digest([self._identity, contents])[:12]}.jsonl"
        # Other hardware may decide a near tie otherwise, so a run keeps what it began with.
        table = Path(self._config.run.dir or "", name)
        if not table.is_file():
            table = self._table(selections, name)
        format = Format(normalize=data.normalize, lists=tuple(data.lists))
        texts = Texts(Files(first.fields.names, tables=(table,)), format)
        return Selection.whole(first.name, texts, first.fields, first.tag)

    def _table(self, selections: Sequence[Selection], name: str) -> Path:
        tables = [table for selection in selections for table in self.tables(selection)]
        key = [name, *(table.parent.name for table in tables)]
        return cached("teacher", key, functools.partial(_join, tables, name)) / name

    def tables(self, selection: Selection) -> Iterator[Path]:
        """Yield JSON Lines with the sources and their `target`, as each part is done."""
        inputs = replace(selection, fields=FieldSet(selection.fields.inputs, {}))
        rows = np.flatnonzero(selection.chosen)
        what = [self._identity, self._may_cut, selection.texts.folder.name, selection.tag]
        with Progress("translating", len(rows), "lines") as progress:
            for start in range(0, len(rows), _CHUNK):
                chunk = rows[start : start + _CHUNK]
                write = functools.partial(self._write, inputs, chunk)
                yield cached("teacher", [*what, chunk.tolist()], write) / _OUTPUTS
                progress.advance(len(chunk))

    def require_fit(self, selection: Selection) -> None:
        """Sources that the teacher cannot read whole get no target, so they have to be few."""
        corpus, unread = self._as_read(selection)
        if len(unread) > MOST_LOST * len(corpus):
            row, limit = next(iter(unread.items()))
            raise UserError(
                f"task.teacher reads up to {limit:,} tokens, and {len(unread) / len(corpus):.1%} "
                f"of the sources are longer, such as {selection.texts.origin(row)}. Split them, or "
                "have it cut them by decode.too_long=truncate."
            )

    def _as_read(self, selection: Selection) -> tuple[Corpus, dict[int, int]]:
        """Return the sources as the teacher reads them, and the rows that it must not cut."""
        loaded, _ = self._teacher
        config = loaded.config
        known = selection.tag if selection.tag in loaded.vocabulary["source"].tags else None
        tag = source_tag(config, known, "data.train.tag")
        inputs = replace(selection, fields=FieldSet(selection.fields.inputs, {}), tag=tag)
        cutting = replace(config, decode=replace(config.decode, too_long="truncate"))
        corpus = evaluation_corpus(cutting, [inputs], loaded.vocabulary)
        if self._may_cut:
            return corpus, {}
        return corpus, long_inputs(corpus.parts[0], config)

    def _write(self, inputs: Selection, rows: Array, folder: Path) -> None:
        chosen = np.zeros_like(inputs.chosen)
        chosen[rows] = True
        corpus, unread = self._as_read(replace(inputs, chosen=chosen))
        places = np.flatnonzero(~np.isin(rows, list(unread)))
        written = _outputs(self._teacher[1], corpus, places)
        by_row = dict(zip(rows[places].tolist(), written, strict=True))
        outputs = [by_row.get(row, "") for row in rows.tolist()]
        names = inputs.fields.names
        texts = zip(
            *(inputs.texts.read(name, rows.tolist()) for name in names), outputs, strict=True
        )
        lines = (as_json(dict(zip((*names, "target"), row, strict=True))) + "\n" for row in texts)
        write_text(folder / _OUTPUTS, "".join(lines))


def _join(tables: Sequence[Path], name: str, folder: Path) -> None:
    """The data report then names one file, whose lines count the corpus's examples."""
    with (folder / name).open("wb") as joined:
        for table in tables:
            joined.write(table.read_bytes())


def _outputs(tasks: Sequence[Task], corpus: Corpus, places: Array) -> list[str]:
    return on_devices(functools.partial(_on_one_device, corpus), tasks, corpus.examples(places))


@torch.no_grad()
def _on_one_device(corpus: Corpus, task: Task, examples: list[Example]) -> list[str]:
    limit = pass_tokens("auto", task.device, 2 * task.cpu_tokens)
    outputs = []
    for batch, answers in in_batches(
        task.answers,
        examples,
        lambda example: task.cost(example) * task.hypotheses,
        TokenLimits(limit, limit),
        lambda example: too_large(corpus, example, "the teacher's decode.beam_size"),
    ):
        for example, answer in zip(batch, answers, strict=True):
            if not is_finite(answer):
                raise Precision().not_finite(f"{corpus.origin(example.index)}: the teacher's score")
            outputs.append(task.as_line(answer))
    return outputs
