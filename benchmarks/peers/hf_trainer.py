"""Runs in the peer's environment: the Hugging Face Trainer on length-grouped batches."""

import json
import sys
from pathlib import Path

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

folder, run, work = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
pieces = ["<pad>", *(folder / "pieces.txt").read_text().split("\n")[:-1]]
ids = {piece: id for id, piece in enumerate(pieces)}
sources, targets = (
    [[*map(ids.get, line.split(" ")), 1] for line in path.read_text().split("\n")[:-1]]
    for path in (folder / "train.source", folder / "train.target")
)


def collate(examples):
    source, labels = (
        pad_sequence([torch.tensor(example[key]) for example in examples], True, filler)
        for key, filler in (("input_ids", 0), ("labels", -100))
    )
    inputs = model.prepare_decoder_input_ids_from_labels(labels)
    masked = {"attention_mask": source != 0, "decoder_input_ids": inputs}
    return {"input_ids": source, "labels": labels, **masked}


class Reporting(transformers.Trainer):
    def training_step(self, model, inputs, *rest):
        self.tokens = int((inputs["labels"] >= 0).sum())
        return super().training_step(model, inputs, *rest)


class Report(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        print("tokens", trainer.tokens, flush=True)


sides = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (
        ("layers", work[f"{side}_layers"]),
        ("ffn_dim", work["ffn_dim"]),
        ("attention_heads", work["heads"]),
    )
}
config = transformers.PegasusConfig(  # its pre-norm encoder-decoder
    vocab_size=len(pieces), d_model=work["dim"], dropout=work["dropout"],
    activation_function="relu", use_cache=False, **sides,
)  # fmt: skip
model = transformers.PegasusForConditionalGeneration(config)
arguments = transformers.TrainingArguments(
    run, per_device_train_batch_size=2048 * len(targets) // sum(map(len, targets)),
    train_sampling_strategy="group_by_length", label_smoothing_factor=0.1,
    optim="adamw_torch_fused", disable_tqdm=True, use_cpu=True, report_to=[],
)  # fmt: skip
examples = [{"input_ids": s, "labels": t} for s, t in zip(sources, targets, strict=True)]
trainer = Reporting(model, arguments, collate, examples, callbacks=[Report()])
trainer.train()
