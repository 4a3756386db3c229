"""Every config key, with its type, default, bounds and meaning."""

from dataclasses import dataclass
from typing import Any, Literal

from seqtrain.distributed.config import ParallelConfig
from seqtrain.keys import Auto, key

Paths = str | list[str] | None
Metric = Literal["bleu", "chrf", "wer", "cer", "sequence_error"]
VocabKind = Literal["sentencepiece", "char", "word"]


@dataclass
class RunConfig:
    dir: str | None = key(None, "The run folder. By default `runs/<recipe>/<time>`.", path=True)
    name: str = key("run", "The recipe's name, for the default folder.")


@dataclass
class Split:
    source: Paths = key(None, "Line-aligned source file, list of files or glob.", path=True)
    target: Paths = key(None, "The target files that go with them.", path=True)
    files: dict[str, Paths] = key(dict, "The files of further `data.sources`.", path=True)
    path: Paths = key(None, "Or TSV, CSV, JSON Lines or Parquet; or a Kaldi folder.", path=True)
    limit: int | None = key(None, "Use only the first N examples.", least=1)
    tag: str | None = key(None, "A token to put before each source, such as its target language.")

    @property
    def given(self) -> bool:
        named = self.source, self.target, self.path, *self.files.values()
        return any(files is not None for files in named)


@dataclass
class TrainingCorpus(Split):
    weight: float | None = key(None, "This corpus's relative share of the examples.", above=0)


@dataclass
class DataConfig:
    dataset: str | None = key(None, "A public data set, used unless training files are given.")
    language: str | None = key(None, "Which part of the public set, such as `en-fr` or `hun`.")
    train: Split = key(Split, "Training data.")
    valid: Split = key(Split, "Validation data. Without any, 5% (at most 1,000) is held out.")
    test: Split = key(Split, "Test data, scored once with the best model.")
    corpora: dict[str, TrainingCorpus] = key(dict, "Named training corpora, in place of `train`.")
    temperature: float = key(1.0, "Draw from corpora by their size to the power 1/T.", above=0)
    valid_sets: dict[str, Split] = key(dict, "Further named validation sets.")
    sources: list[str] = key(
        lambda: ["source"], "The source fields, in order. One that is called `audio` holds paths."
    )
    lists: list[str] = key(list, "The source fields that hold a list of texts, as JSON.")
    block_size: int | None = key(
        None, "Train a language model on plain text, in blocks of N tokens.", least=2
    )
    speeds: list[float] = key(lambda: [0.9, 1.1], "Audio is also trained on at these speeds.")
    columns: dict[str, str] = key(dict, "A field's column in tables: a name, or a number from 1.")
    max_length: dict[str, int] = key(
        dict, "A field's most tokens in training (256), or frames (3,000).", least=1
    )
    too_long: Literal["drop", "truncate"] = key("drop", "What training does with longer examples.")
    encoding: str = key("utf-8", "The encoding of files that are neither UTF-8 nor UTF-16.")
    normalize: bool = key(True, "Trim each text and bring it into Unicode NFC.")
    delimiter: str | None = key(None, "The separator of tables: one character, or `tab`.")
    header: bool | None = key(None, "Whether tables have a header. By default it is detected.")
    quoting: bool | None = key(None, "Whether tables quote cells. By default it is detected.")


@dataclass
class VocabConfig:
    kind: VocabKind = key("sentencepiece", "")
    size: int | Auto = key("auto", "The most entries that a vocabulary may have.", least=1)
    shared: bool | Auto = key("auto", "One vocabulary for both sides; `auto`: if they are alike.")
    target_kind: VocabKind | None = key(None, "Another kind of vocabulary for the target.")
    target_size: int | None = key(None, "Another size for the target's vocabulary.", least=1)
    path: str | None = key(None, "A ready vocabulary, model folder or `.model` file.", path=True)
    extend: int | None = key(None, "Add up to N entries to a ready vocabulary.", least=0)
    max_unknown_rate: float = key(
        0.05, "Refuse a ready vocabulary that lacks more of the training tokens.", least=0, most=1
    )


@dataclass
class SentencePieceConfig(VocabConfig):
    algorithm: Literal["bpe", "unigram"] = key("bpe", "How pieces are learnt.")
    sampling: float | None = key(
        None, "Sample unigram segmentations with this exponent; lower is more varied.", above=0
    )


@dataclass
class CharConfig(VocabConfig):
    decompose: bool = key(False, "Split accents and Hangul syllables (NFD) inside the tokenizer.")


@dataclass
class ModelConfig:
    kind: str = key("transformer", "")


@dataclass
class SizedConfig(ModelConfig):
    dim: int | Auto = key("auto", "The width of the model.", least=2)
    encoder_layers: int | Auto = key("auto", "The depth of the encoder.", least=1)
    decoder_layers: int | Auto = key("auto", "The depth of the decoder.", least=1)
    dropout: float | Auto = key(
        "auto", "A typed 0 also switches off subword sampling and audio speeds.", least=0, below=1
    )


@dataclass
class TransformerConfig(SizedConfig):
    heads: int | Auto = key("auto", "Attention heads.", least=1)
    ffn_dim: int | Auto = key("auto", "The width of the feed-forward layers.", least=1)


@dataclass
class LSTMConfig(SizedConfig):
    bidirectional: bool = key(True, "Whether the encoder also reads backwards.")


@dataclass
class ConformerConfig(TransformerConfig):
    kernel: int = key(15, "The odd width of the convolutions, in steps of 40 ms.", least=1)
    ctc_weight: float = key(0.3, "CTC's share of the loss.", least=0, below=1)


@dataclass
class DeliberationConfig(TransformerConfig):
    draft_length: int = key(32, "The most tokens of a first-pass draft.", least=1)


@dataclass
class PretrainedConfig(ModelConfig):
    name: str | None = key(None, "A name on the Hugging Face hub, or a folder.")
    decoder: str | None = key(None, "A decoder to join to the encoder in `model.name`.")
    prompt: str = key("", "Text to put before each source.")
    separator: str = key("\n", "For a language model: text to put after each source.")
    dropout: float | None = key(None, "In place of all the model's own rates.", least=0, below=1)
    lora_rank: int | None = key(None, "Train only LoRA adapters of this rank.", least=1)
    lora_alpha: float | None = key(None, "Their scale; by default twice the rank.", above=0)
    lora_modules: list[str] = key(list, "The layers that get them; by default all linear ones.")


@dataclass
class Plugin:
    """The user's own class, and the arguments that go to it."""

    target: str
    arguments: dict[str, Any]


@dataclass
class TaskConfig:
    kind: str = key("seq2seq", "")


@dataclass
class ContrastiveConfig(TaskConfig):
    temperature: float = key(0.05, "Cosines are divided by this.", above=0)
    pooling: Literal["mean", "first"] = key("mean", "Which states make a sentence's vector.")


@dataclass
class Seq2SeqConfig(TaskConfig):
    label_smoothing: float = key(0.1, "Applies to the training loss only.", least=0, below=1)
    metrics: list[Metric] = key(lambda: ["bleu", "chrf"], "With none, validation does not decode.")
    bleu_tokenizer: Literal["auto", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"] = (
        key("auto", "sacreBLEU's tokenizer; `auto` is 13a except for scripts without spaces.")
    )
    merge_references: bool = key(False, "Examples with one source are alternative references.")


@dataclass
class BatchConfig:
    tokens: int | Auto = key("auto", "Tokens in one update, over all devices.", least=1)
    sentences: int | None = key(None, "Or examples in one update. This wins when set.", least=1)
    micro_tokens: int | Auto = key("auto", "Most tokens in one pass on one device.", least=1)
    valid_tokens: int | Auto = key("auto", "The same for evaluation; beams count.", least=1)


@dataclass
class OptimConfig:
    kind: str = key("muon", "")
    lr: float | Auto = key("auto", "The peak learning rate.", least=0)
    weight_decay: float = key(0.1, "Applies to matrices only.", least=0)
    clip_norm: float | None = key(1.0, "Scale gradients down to this norm.", above=0)


@dataclass
class AdamWConfig(OptimConfig):
    beta1: float = key(0.9, "Adam's decay of the mean.", least=0, below=1)
    beta2: float = key(0.98, "Adam's decay of the square.", least=0, below=1)


@dataclass
class MuonConfig(AdamWConfig):
    momentum: float = key(0.95, "For the layers' matrices; AdamW takes the rest.", least=0, below=1)


@dataclass
class SGDConfig(OptimConfig):
    weight_decay: float = key(0.0, "Added to the gradient of matrices.", least=0)
    momentum: float = key(0.9, "Heavy-ball momentum.", least=0, below=1)


@dataclass
class ScheduleConfig:
    kind: str = key("linear", "")
    warmup_updates: int | None = key(
        None, "By default 5% of the run; for `inverse_sqrt`, 4,000.", least=0
    )


@dataclass
class LinearConfig(ScheduleConfig):
    decay_share: float = key(0.7, "The final share of the run that decays to 0.", above=0, most=1)


@dataclass
class TrainConfig:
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


@dataclass
class DecodeConfig:
    beam_size: int = key(5, "1 is greedy search.", least=1, most=1000)
    length_penalty: float = key(
        1.0, "A score is the log-probability over length**this.", least=0, most=50
    )
    max_length: int | None = key(None, "Most output tokens, in place of the ratio.", least=1)
    max_length_ratio: float | Auto = key(
        "auto", "Outputs end at this times the source's length, plus 10.", above=0
    )
    max_input_length: int | Auto = key(
        "auto", "Most tokens of an input; `auto`: 1,024, or `data.max_length` if higher.", least=1
    )
    too_long: Literal["truncate", "refuse"] = key("truncate", "What happens to longer inputs.")
    allow_blank: bool = key(False, "Allow a blank output for an input that is not blank.")
    tag: str | None = key(None, "The tag to put before each source, if training used tags.")
    prefix: str | None = key(None, "Text that every output starts with.")
    no_repeat_ngram: int | None = key(None, "Never write the same N tokens twice.", least=1)
    replace_unk: bool = key(False, "For an LSTM: write the most-attended source token for UNK.")
    ctc_weight: float = key(0.5, "For speech: CTC's share of the score.", least=0, below=1)
    n_best: int = key(1, "Outputs for each input.", least=1, most=1000)
    mbr: int | None = key(None, "Choose among N candidates by their mean chrF.", least=2, most=1000)
    sample: bool = key(False, "Draw outputs at random in place of searching.")
    temperature: float = key(1.0, "For sampling: above 1 is more varied.", above=0)
    top_k: int | None = key(None, "For sampling: draw from the K likeliest tokens.", least=1)
    top_p: float = key(1.0, "For sampling: draw from this much of the mass.", above=0, most=1)
    seed: int = key(0, "For sampling: a draw depends on this and on the line number.", least=0)


@dataclass
class Config:
    seed: int = key(1, "All randomness in training derives from it.", least=0, below=1 << 63)
    run: RunConfig = key(RunConfig, "")
    data: DataConfig = key(DataConfig, "")
    vocab: VocabConfig = key(SentencePieceConfig, "")
    model: ModelConfig | Plugin = key(TransformerConfig, "")
    task: TaskConfig | Plugin = key(Seq2SeqConfig, "")
    batch: BatchConfig = key(BatchConfig, "")
    optim: OptimConfig = key(MuonConfig, "")
    schedule: ScheduleConfig = key(LinearConfig, "")
    parallel: ParallelConfig = key(ParallelConfig, "")
    train: TrainConfig = key(TrainConfig, "")
    decode: DecodeConfig = key(DecodeConfig, "")


# The sections whose `kind` decides which keys they have. The first kind is the default.
KINDS: dict[str, dict[str, type]] = {
    "vocab": {"sentencepiece": SentencePieceConfig, "char": CharConfig, "word": VocabConfig},
    "model": {
        "transformer": TransformerConfig,
        "lstm": LSTMConfig,
        "conformer": ConformerConfig,
        "deliberation": DeliberationConfig,
        "pretrained": PretrainedConfig,
    },
    "task": {"seq2seq": Seq2SeqConfig, "contrastive": ContrastiveConfig},
    "optim": {"muon": MuonConfig, "adamw": AdamWConfig, "sgd": SGDConfig},
    "schedule": {
        "linear": LinearConfig,
        "cosine": ScheduleConfig,
        "inverse_sqrt": ScheduleConfig,
        "constant": ScheduleConfig,
    },
    "parallel": {"ddp": ParallelConfig, "fsdp": ParallelConfig},
}
PLUGGABLE = ("model", "task")
