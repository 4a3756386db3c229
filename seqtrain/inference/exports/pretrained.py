"""Write a fine-tuned model for transformers, for PEFT or for CTranslate2."""

import copy
import json
import os
import shutil
import tempfile
from pathlib import Path

import torch

from seqtrain.errors import UserError
from seqtrain.inference.exports import checks
from seqtrain.inference.exports.exported import Exported
from seqtrain.inference.exports.programs import Usage, usage_of
from seqtrain.models.pretrained import sentence_modules
from seqtrain.models.pretrained.adapters import ADAPTER_WEIGHTS, adapter_weights, merged
from seqtrain.models.pretrained.config import tokenizers
from seqtrain.nn.tensor_files import save_tensors
from seqtrain.vocab import hub
from seqtrain.vocab.hub import quietly
from seqtrain.vocab.pretrained import FEATURES, GENERATION


def export_pretrained(exported: Exported, format: str, folder: Path) -> str:
    """Return a program that uses the exported model."""
    write = {"huggingface": _whole, "peft": _adapter, "ctranslate2": _converted}[format]
    probe = checks.Probe.of(exported.model)  # before merging changes the network
    program = write(exported, folder, usage_of(exported))
    checks.check_pretrained(exported, probe, format, folder)
    return f"import math\n{program}" if "math.ceil" in program else program


def _write_files(exported: Exported, folder: Path) -> None:
    """All but the network."""
    source, target = tokenizers(exported.vocabulary)
    source.write_files(folder)
    model = exported.model
    job = exported.config.job
    if exported.config.model.arguments().get("decoder"):
        target.write_files(folder / "decoder_tokenizer")
    if job.role == "encode":
        longest = len(model.prefix_ids) + exported.input_limits[next(iter(job.inputs))] + 1
        sentence_modules.write_modules(folder, job.pooling, model.dim, longest)
    else:
        published = target.settings(GENERATION)
        published.pop("_from_model_config", None)  # it would let config.json overrule the rest
        settings = exported.model.generation_settings(published)
        (folder / GENERATION).write_text(json.dumps(settings, indent=2))


def _whole(exported: Exported, folder: Path, usage: Usage) -> str:
    network = merged(exported.model.network).to(getattr(torch, exported.dtype))
    if exported.config.task.writes_text:  # transformers refuses to save some that it has loaded
        network.generation_config = type(network.generation_config)()
    with quietly():
        network.save_pretrained(folder)
    _write_files(exported, folder)
    for weights in folder.glob("*.safetensors"):  # safetensors makes them private
        weights.chmod(folder.stat().st_mode & 0o666)
    return "\n".join([
        "import transformers\n",
        f"folder = {str(exported.name)!r}",
        f"model = transformers.{exported.model.auto_class}.from_pretrained(folder)",
        usage.with_transformers,
    ])  # fmt: skip


def _adapter(exported: Exported, folder: Path, usage: Usage) -> str:
    keys = exported.config.model.arguments()
    if not keys["lora_rank"] or keys.get("decoder") or not exported.config.task.writes_text:
        raise UserError(
            "--format peft needs a run with model.lora_rank, on one published model that writes "
            "text. Use --format huggingface."
        )
    source = tokenizers(exported.vocabulary)[0]
    if source.added_ids:
        raise UserError("--format peft cannot hold the added tokens. Use --format huggingface.")
    adapted = exported.model.network
    settings = copy.copy(adapted.peft_config["default"])
    published = source.settings(hub.ADAPTER)
    base = published.get("base_model_name_or_path", keys["name"])
    base = settings.base_model_name_or_path = os.path.abspath(base) if os.path.isdir(base) else base
    settings.revision = published.get("revision") if published else keys["revision"]
    options = f"revision={settings.revision!r}, " if settings.revision else ""
    options += f"dtype={exported.dtype!r}"
    settings.inference_mode = True
    auto_class = exported.model.auto_class
    settings.task_type = _PEFT_TASKS.get(auto_class)
    settings.save_pretrained(folder)
    save_tensors(adapter_weights(adapted), folder / ADAPTER_WEIGHTS)
    _write_files(exported, folder)
    return "\n".join([
        "import peft, transformers\n",
        f"folder = {str(exported.name)!r}",
        f"base = transformers.{auto_class}.from_pretrained({base!r}, {options})",
        "base.generation_config = transformers.GenerationConfig.from_pretrained(folder)",
        "model = peft.PeftModel.from_pretrained(base, folder)",
        usage.with_transformers,
    ])  # fmt: skip


_PEFT_TASKS = {"AutoModelForCausalLM": "CAUSAL_LM", "AutoModelForSeq2SeqLM": "SEQ_2_SEQ_LM"}


def _converted(exported: Exported, folder: Path, usage: Usage) -> str:
    """CTranslate2 has its own config.json, so the tokenizer gets a folder of its own."""
    from seqtrain.inference.exports.converter import Converter

    family = tokenizers(exported.vocabulary)[0].config.model_type
    instead = "Use --format huggingface."
    if not usage.with_ctranslate2:
        raise UserError(f"CTranslate2 cannot run this {family} as it was trained. {instead}")
    with tempfile.TemporaryDirectory(dir=folder) as name, quietly():
        whole, converted = Path(name, "whole"), Path(name, "converted")
        _whole(exported, whole, usage)
        try:
            Converter(str(whole)).convert(
                str(converted), quantization="int8" if exported.int8 else None
            )
        except (ValueError, NotImplementedError) as error:
            cause = str(error).partition(" (supported")[0]
            raise UserError(f"CTranslate2 cannot convert a {family} ({cause}). {instead}") from None
        for weights in whole.glob("*.safetensors*"):
            weights.unlink()
        for path in converted.iterdir():
            path.rename(folder / path.name)
        whole.rename(folder / "tokenizer")
    for file in ("tokenizer.json", FEATURES):  # faster-whisper looks for them beside the model
        if family == "whisper" and (folder / "tokenizer" / file).exists():
            shutil.copyfile(folder / "tokenizer" / file, folder / file)
    return "\n".join([
        "import ctranslate2, transformers\n",
        f"folder = {str(exported.name)!r}",
        usage.with_ctranslate2,
    ])  # fmt: skip
