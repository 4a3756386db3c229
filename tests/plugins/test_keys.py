"""A key that is set takes effect, or is refused."""

from dataclasses import dataclass

import pytest

import seqtrain
from seqtrain.config.compose import compose
from tests.support import trainer_for


class Unsmoothed(seqtrain.Seq2Seq):
    @dataclass
    class Config(seqtrain.TaskConfig):
        depth: int = seqtrain.key(1, "Its constructor does not take this.")

    def __init__(self, model, vocabulary, decoding):
        super().__init__(model, vocabulary, decoding, label_smoothing=0)


TASK = f"task._target_={__name__}.Unsmoothed"


def test_a_key_that_nothing_takes_is_refused(job, refused):
    assert "task.depth" in refused(*job, TASK, "task.depth=5")


def test_the_config_wins_over_what_a_subclass_passes(job):
    assert trainer_for([*job, TASK]).replica.task.label_smoothing == 0
    assert trainer_for([*job, TASK, "task.label_smoothing=0.2"]).replica.task.label_smoothing == 0.2


class OwnLanguageModel(seqtrain.LanguageModel):
    pass


def test_a_language_model_of_the_users_needs_no_further_keys():
    keys = ["+recipe=finetune_lm", "data.block_size=8"]
    task = compose([*keys, f"task._target_={__name__}.OwnLanguageModel"]).config.task
    assert task.arguments() == compose(keys).config.task.arguments()
    with pytest.raises(seqtrain.UserError, match="goes with task=language_model"):
        compose([*keys, "task=seq2seq"])


def test_a_hook_that_would_never_be_called_is_refused():
    with pytest.raises(seqtrain.UserError, match="Name it loss"):
        type("Scaled", (seqtrain.EncoderDecoder,), {"loss_terms": print})
