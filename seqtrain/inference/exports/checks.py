"""Before an export gets its name, load it as a user would and compare it with its run."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.errors import RunError, import_extra
from seqtrain.inference.exports.exported import Exported
from seqtrain.models.pretrained.whisper import Whisper
from seqtrain.models.pretrained.wrappers import PretrainedSeq2Seq, Wrapper
from seqtrain.nn.packed import Packed
from seqtrain.vocab import hub
from seqtrain.vocab.tokenizer import Tokenizer

_TOKENS = 8
# Also for weights in 8 bits: the file is judged, and not the integer kernels of this machine.
_COMPUTE_TYPE = "float32"
# Of the spread of the scores. A wrong weight gives about all of it.
_MOST_GAP = 0.05
_MOST_ROUNDED_GAP = 0.3


def _some_ids(tokenizer: Tokenizer) -> list[int]:
    ordinary = np.setdiff1d(np.arange(len(tokenizer)), [*tokenizer.control_ids, tokenizer.unk_id])
    return np.random.default_rng(0).choice(ordinary, _TOKENS).tolist()


@dataclass(frozen=True)
class Probe:
    """A small input for a network, and what the run's own makes of it."""

    inputs: dict[str, Tensor]
    outputs: Any

    @classmethod
    @torch.no_grad()
    def of(cls, model: Wrapper) -> "Probe":
        ids = _some_ids(model.target)
        inputs = {"input_ids": torch.tensor([ids])}
        if isinstance(model, PretrainedSeq2Seq):
            inputs["decoder_input_ids"] = torch.tensor([[*model.decoder_prefix_ids, *ids]])
            inputs["input_ids"] %= len(model.base.get_input_embeddings().weight)
        if isinstance(model, Whisper):
            shape = 1, model.extractor.feature_size, model.extractor.nb_max_frames
            inputs["input_features"] = torch.randn(
                shape, generator=torch.Generator().manual_seed(0)
            )
            del inputs["input_ids"]
        for side in ("", "decoder_"):
            if f"{side}input_ids" in inputs:
                inputs[f"{side}attention_mask"] = torch.ones_like(inputs[f"{side}input_ids"])
        return cls(inputs, model.network(**inputs))


@torch.no_grad()
def check_pretrained(exported: Exported, probe: Probe, format: str, folder: Path) -> None:
    if format == "ctranslate2":
        _check_converted(exported, probe, folder)
        return
    factory = getattr(hub.transformers_package(), exported.model.auto_class)
    with hub.loading(str(exported.name), "the export"), warnings.catch_warnings(action="ignore"):
        if format == "peft":  # on the run's own base, so that nothing is fetched
            peft = import_extra("peft", "--format peft", "hf")
            network = peft.PeftModel.from_pretrained(exported.model.network.unload(), folder)
        else:
            network = factory.from_pretrained(folder, dtype="auto", trust_remote_code=False)
    dtype = network.dtype if format == "huggingface" else torch.float32
    inputs = {n: t.to(dtype) if t.is_floating_point() else t for n, t in probe.inputs.items()}
    expected = probe.outputs[0]
    _compare(exported, network.eval()(**inputs)[0], expected, expected)


def _check_converted(exported: Exported, probe: Probe, folder: Path) -> None:
    engine = import_extra("ctranslate2", "exporting to CTranslate2", "export")
    model = exported.model
    if isinstance(model, Whisper):
        features = engine.StorageView.from_array(probe.inputs["input_features"].numpy())
        encoded = engine.models.Whisper(str(folder), compute_type=_COMPUTE_TYPE).encode(features)
        expected = probe.outputs.encoder_last_hidden_state
        _compare(exported, torch.tensor(np.array(encoded)), expected, expected)
        return
    log_probs = probe.outputs.logits[0].float().log_softmax(1)
    written = probe.inputs.get("decoder_input_ids", probe.inputs["input_ids"])[0]
    source, target = (
        [model.target.pieces[id] for id in ids] for ids in (probe.inputs["input_ids"][0], written)
    )
    if isinstance(model, PretrainedSeq2Seq):
        translator = engine.Translator(str(folder), compute_type=_COMPUTE_TYPE)
        scores = translator.score_batch([source], [target[1:]])[0].log_probs[:-1]
    else:
        scores = (
            engine.Generator(str(folder), compute_type=_COMPUTE_TYPE)
            .score_batch([target])[0]
            .log_probs
        )
    expected = log_probs[:-1].gather(1, written[1:, None])[:, 0]
    _compare(exported, torch.tensor(scores), expected, log_probs)


@torch.no_grad()
def check_transformer(exported: Exported, folder: Path) -> None:
    engine = import_extra("ctranslate2", "exporting to CTranslate2", "export")
    source, target = exported.vocabulary["source"], exported.vocabulary["target"]
    read = _some_ids(source)[: exported.input_limits[exported.config.data.sources[0]]]
    written = _some_ids(target)[: exported.input_limits["target"]]
    batch = Packed.of([[*read, source.eos_id]]), Packed.of([[target.bos_id, *written]])
    log_probs = torch.cat(list(exported.model.log_probs(*batch)))
    expected = log_probs.gather(1, torch.tensor([*written, target.eos_id])[:, None])[:, 0]
    pieces = [[source.pieces[id] for id in read]], [[target.pieces[id] for id in written]]
    (found,) = engine.Translator(str(folder), compute_type=_COMPUTE_TYPE).score_batch(*pieces)
    _compare(exported, torch.tensor(found.log_probs), expected, log_probs)


def _compare(exported: Exported, found: Tensor, expected: Tensor, everything: Tensor) -> None:
    spread = everything.float().std(-1).mean().clamp(min=0.05)
    gap = float((found.float() - expected.float()).square().mean().sqrt() / spread)
    is_rounded = exported.int8 or exported.dtype != "float32"
    if not gap <= (_MOST_ROUNDED_GAP if is_rounded else _MOST_GAP):
        advice = "Leave out --int8" if exported.int8 else "Choose another --format"
        raise RunError(
            f"the export's scores are off from the run's by {gap:.0%} of their spread, so it is "
            f"not written. {advice}, or use seqtrain.load."
        )
