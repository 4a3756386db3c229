"""A job that is not text to text: from a text to a number."""

from dataclasses import dataclass

import torch

import seqtrain


class Regression(seqtrain.Task):
    @dataclass
    class Config(seqtrain.TaskConfig):
        dropout: float = seqtrain.key(0.1, "Before the head.", least=0, below=1)
        writes_text = False

        def inputs(self, config, stage):
            return {"review": seqtrain.Text()}

        def labels(self, config, stage):
            return {"stars": seqtrain.Number()}

    def __init__(self, model, vocabulary, dropout):
        super().__init__(model)
        self.eos_id = vocabulary["source"].eos_id
        self.dropout, self.head = seqtrain.Dropout(dropout), torch.nn.Linear(model.dim, 1)

    def estimate(self, texts):
        states = self.dropout(self.model.encode(texts), texts.layout)
        return self.head(texts.layout.pad(states).sum(1) / texts.layout.lengths[:, None])[:, 0]

    def collate(self, examples):
        stars = torch.tensor([example.ids["stars"][0] for example in examples])
        return self.model.read(examples, self.eos_id), stars

    def counts(self, examples):
        return {"squared_error": len(examples)}

    def forward(self, batch):
        texts, stars = batch
        return {"squared_error": (self.estimate(texts) - stars).square().sum()}

    def predict(self, examples):
        return self.estimate(self.to_device(self.model.read(examples, self.eos_id))).tolist()

    def as_line(self, answer):
        return f"{answer:.2f}"

    def as_python(self, answers):
        return answers
