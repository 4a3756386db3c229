import torch

from seqtrain.nn.packed import Packed
from tests.support import trainer_for


@torch.no_grad()
def test_the_decoder_does_not_see_later_tokens(job):
    model, source = trainer_for(job).replica.task.model.eval(), Packed.of([[3, 4, 2]])
    first, second = (model(source, Packed.of([[1, 5, 6, last]])) for last in (7, 8))
    torch.testing.assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


@torch.no_grad()
def test_a_new_model_looks_at_the_source_near_each_target_position(job):
    model = trainer_for([*job, "model.dim=128", "model.heads=4"]).replica.task.model.eval()
    random = torch.Generator().manual_seed(0)
    source, target = (
        Packed.of(torch.randint(3, 9, (50, 20), generator=random).tolist()) for _ in range(2)
    )
    attention = model.source_attention(source, target).mean(0)
    near = (torch.arange(20)[:, None] - torch.arange(20)).abs() <= 1
    assert attention[near].mean() > 2 * attention[~near].mean()
