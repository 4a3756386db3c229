"""The keys of `task=seq2seq`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from seqtrain.data.fields.field_type import FieldType
from seqtrain.errors import UserError, suggestion
from seqtrain.keys import key
from seqtrain.search.config import Decoding
from seqtrain.tasks.config import Stage, TaskConfig
from seqtrain.tasks.metrics import METRIC_NAMES, find_metrics
from seqtrain.vocab.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import nn

    from seqtrain.config.schema import Config
    from seqtrain.tasks.task import Task


@dataclass
class Seq2SeqConfig(TaskConfig):
    label_smoothing: float = key(0.1, "Applies to the training loss only.", least=0, below=1)
    metrics: list[str] = key(
        lambda: ["bleu", "chrf"],
        f"Any of {', '.join(METRIC_NAMES)}, or the import path of a `Metric`. With none, "
        "validation does not decode.",
    )
    bleu_tokenizer: Literal["auto", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"] = (
        key("auto", "sacreBLEU's tokenizer; `auto` is 13a except for scripts without spaces.")
    )
    merge_references: bool = key(False, "Examples with one source are alternative references.")

    def inputs(self, config: "Config", stage: Stage) -> dict[str, FieldType]:
        """A language model learns from blocks of plain text, which are all target."""
        if config.data.block_size and stage != "predict":
            return {}
        return super().inputs(config, stage)

    def check(self, config: "Config") -> None:
        for name in self.metrics:
            if name not in METRIC_NAMES and "." not in name:
                raise UserError(
                    f"task.metrics: there is no metric {name}. {suggestion(name, METRIC_NAMES)} "
                    "Name one of your own by its import path."
                )
        if config.data.block_size and self.metrics:
            raise UserError(
                "data.block_size leaves no outputs to score. Set task.metrics=[], and go by ppl."
            )

    def direction_of(self, metric: str) -> bool:
        declared = {m.name: m.higher_is_better for m in find_metrics(self.metrics, "auto")}
        return declared.get(metric, super().direction_of(metric))

    def imports(self) -> Iterator[str]:
        return (name for name in self.metrics if name not in METRIC_NAMES)

    def build(self, model: "nn.Module", vocabulary: Vocabulary, decoding: Decoding) -> "Task":
        from seqtrain.models.encoder_decoder import EncoderDecoder
        from seqtrain.tasks.seq2seq import Seq2Seq

        if not isinstance(model, EncoderDecoder):
            raise UserError(
                "model._target_ has to be a seqtrain.EncoderDecoder, or bring its own task."
            )
        return Seq2Seq(model, vocabulary, decoding, **self.arguments())

    def configure(self, task: Any, keys: Mapping[str, Any]) -> None:
        own = Seq2SeqConfig().arguments()
        for name in keys.keys() & own.keys():
            setattr(task, "metric_names" if name == "metrics" else name, keys[name])
        super().configure(task, {name: value for name, value in keys.items() if name not in own})
