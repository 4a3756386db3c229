"""The `batch.*` and `train.*` keys."""

from dataclasses import dataclass

from seqtrain.keys import Auto, Section, key


@dataclass
class BatchConfig(Section):
    tokens: int | Auto = key("auto", "Tokens in one update, over all devices.", least=1)
    sentences: int | None = key(None, "Or examples in one update. This wins when set.", least=1)
    micro_tokens: int | Auto = key("auto", "Most tokens in one pass on one device.", least=1)
    valid_tokens: int | Auto = key("auto", "The same for evaluation; beams count.", least=1)


@dataclass
class TrainConfig(Section):
    max_updates: int | None = key(None, "The first limit that is reached ends the run.", least=1)
    max_epochs: int | Auto | None = key("auto", "`auto` applies if no other limit is set.", least=1)
    max_minutes: float | None = key(None, "Counts validations too, across resumes.", above=0)
    log_every: int = key(100, "Updates between rows of training metrics.", least=1)
    valid_every: int | Auto | None = key("auto", "Updates between validations.", least=1)
    save_every: int | None = key(None, "Updates between saves. Validations also save.", least=1)
    save_every_minutes: float | None = key(15.0, "Minutes between saves.", above=0)
    keep_checkpoints: int = key(2, "How many of the newest stay, beside the best.", least=1)
    best_by: str = key("loss", "The metric that picks the model; `NAME/metric` for a named set.")
    patience: int | None = key(None, "Stop after this many validations without a gain.", least=1)
    init_from: str | None = key(None, "Start from this run's model and vocabulary.", path=True)
    freeze: list[str] = key(list, "Parts that stay as they are, such as `[encoder,*embedding]`.")
