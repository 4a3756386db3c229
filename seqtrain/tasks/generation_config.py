"""The keys that all tasks have which write text and compare it with references."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from seqtrain.errors import UserError, suggestion
from seqtrain.keys import key
from seqtrain.tasks.config import TaskConfig
from seqtrain.tasks.metrics import METRIC_NAMES, find_metrics

if TYPE_CHECKING:
    from seqtrain.config.schema import Config


@dataclass
class GenerationConfig(TaskConfig):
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

    def check(self, config: "Config") -> None:
        for name in self.metrics:
            if name not in METRIC_NAMES and "." not in name:
                raise UserError(
                    f"task.metrics: there is no metric {name}. {suggestion(name, METRIC_NAMES)} "
                    "Name one of your own by its import path."
                )

    def direction_of(self, metric: str) -> bool:
        declared = {m.name: m.higher_is_better for m in find_metrics(self.metrics, "auto")}
        return declared.get(metric, super().direction_of(metric))

    def imports(self) -> Iterator[str]:
        return (name for name in self.metrics if name not in METRIC_NAMES)

    def task_arguments(self) -> dict[str, Any]:
        """The keys that the task's constructor takes."""
        return self.arguments()

    def _built_in_keys(self) -> Collection[str]:
        """A user's subclass may declare further ones, which its task has to take."""
        return GenerationConfig().arguments()

    def configure(self, task: Any, keys: Mapping[str, Any]) -> None:
        built_in = self._built_in_keys()
        for name in keys.keys() & self.task_arguments().keys():
            setattr(task, "metric_names" if name == "metrics" else name, keys[name])
        super().configure(task, {name: v for name, v in keys.items() if name not in built_in})
