import numpy as np
import pytest

from seqtrain.data.plan import Plan, micro_batches, split_over_ranks
from seqtrain.engine.trial import costliest_batches

RANDOM = np.random.default_rng(0)
SIZES = {
    "long tail": RANDOM.lognormal(3, 0.6, 20_000).astype(np.int32) + 1,
    "narrow": RANDOM.integers(18, 22, 5000),
    "two kinds": RANDOM.choice([5, 200], 5000, p=[0.99, 0.01]),
    "an outlier": np.append(RANDOM.integers(8, 20, 5000), 900),
    "few": np.array([3, 9, 4]),
    "one over the limit": np.array([5, 5000, 7]),
}


def block(sizes):
    return len(sizes) * sizes.max()


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize("padding", [1.0, 1.5, 4.0])
@pytest.mark.parametrize("sentences", [None, 8])
def test_no_micro_batch_of_an_epoch_costs_notably_more_than_the_trial(sizes, padding, sentences):
    plan = Plan(sizes, 1, tokens=6000, sentences=sentences)
    tried = [sizes[b] for b in costliest_batches(sizes, 2000, padding, sentences or len(sizes))]
    assert tried[0][0] == sizes.max()
    assert all(len(micro_batches(batch.tolist(), 2000, padding)) == 1 for batch in tried)
    epoch = plan.epoch(1)
    for step in range(len(epoch)):
        (dealt,) = split_over_ranks(epoch[step], sizes, 1)
        for cut in micro_batches(sizes[dealt].tolist(), 2000, padding):
            real = sizes[dealt[cut]]
            assert real.sum() <= 1.15 * max(batch.sum() for batch in tried)
            assert block(real) <= 1.15 * max(map(block, tried))


def test_one_batch_serves_an_ordinary_corpus():
    assert len(list(costliest_batches(SIZES["long tail"], 2000, 4.0, 20_000))) == 1
