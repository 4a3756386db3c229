import torch

from seqtrain.nn.packed import Packed
from tests.support import trainer_for


@torch.no_grad()
def test_the_decoder_does_not_see_later_tokens(job):
    model, source = trainer_for(job).replica.task.model.eval(), Packed.of([[3, 4, 2]])
    first, second = (model(source, Packed.of([[1, 5, 6, last]])) for last in (7, 8))
    torch.testing.assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])
