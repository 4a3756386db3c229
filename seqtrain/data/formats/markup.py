"""Stream the units of an XML file. Nothing is fetched, and no entity of the file's is expanded."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from seqtrain.data.formats.source import MAX_RECORD, Source

MAX_DEPTH = 100


@dataclass(frozen=True)
class Unit:
    """Names have no namespace prefix, so `xml:lang` is `lang`."""

    line: int
    element: Element
    context: dict[str, str]  # the attributes of the elements around it, where the innermost wins


def read_units(source: Source, tags: Collection[str]) -> Iterator[Unit]:
    """Yield the outermost elements that have one of these tags."""
    collector = _Collector(source, tags)
    unfinished = 0
    parser = collector.parser
    pieces = source.text()
    first = next(pieces, "").lstrip("\ufeff")
    collector.lines_above = first.count("\n", 0, len(first) - len(first.lstrip()))
    try:
        for piece in chain([first.lstrip() or " "], pieces, [""]):
            collector.is_between_units = False
            parser.Parse(piece, not piece)
            has_moved_on = collector.done or collector.is_between_units
            unfinished = 0 if has_moved_on else unfinished + len(piece)
            if unfinished > MAX_RECORD:
                raise collector.error(f"no unit ends within the limit of {MAX_RECORD:,} characters")
            yield from collector.done
            collector.done.clear()
    except expat.ExpatError as error:
        raise collector.error(f"broken XML ({expat.ErrorString(error.code)})") from None


class _Collector:
    def __init__(self, source: Source, tags: Collection[str]) -> None:
        self.source = source
        self.tags = tags
        self.done: list[Unit] = []
        self.lines_above = 0
        self.is_between_units = False  # where a file may embed its whole original
        self._contexts: list[dict[str, str]] = [{}]  # one for each open element outside a unit
        self._builder = TreeBuilder()
        self._depth = 0
        self._line = 0
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._data
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._entity

    def error(self, problem: str) -> Exception:
        line = self.parser.CurrentLineNumber + self.lines_above
        return self.source.error(line, f"{problem}. Fix the file.")

    def _entity(self, name: str, *_: object) -> None:
        raise self.error(f"the entity {name} is not one of XML's own, and no other is expanded")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._contexts) + self._depth > MAX_DEPTH:
            raise self.error(f"elements are nested deeper than the limit of {MAX_DEPTH}")
        attributes = {_local(key): value for key, value in attributes.items()}
        if not self._depth and _local(name) not in self.tags:
            self._contexts.append(self._contexts[-1] | attributes)
            return
        if not self._depth:
            self._builder = TreeBuilder()
            self._line = self.parser.CurrentLineNumber + self.lines_above
        self._builder.start(_local(name), attributes)
        self._depth += 1

    def _data(self, text: str) -> None:
        if self._depth:
            self._builder.data(text)
        else:
            self.is_between_units = True

    def _end(self, name: str) -> None:
        if not self._depth:
            self._contexts.pop()
            return
        element = self._builder.end(_local(name))
        self._depth -= 1
        if not self._depth:
            self.done.append(Unit(self._line, element, self._contexts[-1]))


def _local(name: str) -> str:
    return name.rpartition(":")[2]
