from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqtrain.data.plan import Plan, Share, micro_batches, mixture, split_over_ranks

sizes = st.lists(st.integers(1, 60), min_size=1, max_size=200).map(np.array)


@given(sizes, st.integers(1, 300), st.integers(0, 9), st.integers(1, 4))
def test_each_example_comes_once_an_epoch_in_updates_that_are_full(sizes, tokens, seed, number):
    epoch = Plan(sizes, seed, tokens=tokens).epoch(number)
    updates = [epoch[step] for step in range(len(epoch))]
    assert sorted(np.concatenate(updates)) == list(range(len(sizes)))
    assert all(sizes[update].sum() <= tokens or len(update) == 1 for update in updates)
    assert all(
        sizes[updates[n]].sum() + sizes[updates[n + 1][0]] > tokens for n in range(len(updates) - 1)
    )


def test_sentences_win_over_tokens_and_the_last_update_is_kept():
    epoch = Plan(np.full(10, 50), 1, tokens=5, sentences=4).epoch(1)
    assert [len(epoch[step]) for step in range(len(epoch))] == [4, 4, 2]


def test_an_epoch_depends_on_the_seed_and_its_number_alone():
    def order(seed, *numbers):
        plan = Plan(np.ones(50, int), seed, tokens=8)
        return [plan.epoch(number).order.tolist() for number in numbers][-1]

    assert order(1, 3) == order(1, 1, 2, 3)
    assert order(1, 3) != order(1, 2) != order(2, 2)


@given(sizes, st.integers(1, 9))
def test_dealing_is_complete_and_balanced(sizes, ranks):
    shares = split_over_ranks(np.arange(len(sizes)), sizes, ranks)
    assert sorted(np.concatenate(shares)) == list(range(len(sizes)))
    loads = [sizes[share].sum() for share in shares]
    assert max(loads) - min(loads) <= sizes.max()


@given(sizes, st.integers(1, 300), st.sampled_from([1, 4]))
def test_micro_batches_keep_to_the_limit(sizes, limit, padding):
    batches = [sizes[cut] for cut in micro_batches(sizes.tolist(), limit, padding)]
    assert np.concatenate(batches).tolist() == sizes.tolist()
    for batch in batches:
        assert len(batch) == 1 or (
            batch.sum() <= limit and batch.max() * len(batch) <= padding * limit
        )


def test_shares_follow_weights_or_temperature():
    assert mixture([900, 100], None, 1) == [Share(900, 900), Share(100, 100)]
    assert mixture([900, 100], None, 2) == [Share(900, 750), Share(100, 250)]
    assert mixture([900, 100], [1, 4], 1) == [Share(900, 200), Share(100, 800)]


def test_a_mixture_repeats_an_example_only_after_all_others_of_its_corpus():
    plan = Plan(np.ones(37, int), 1, tokens=8, shares=[Share(30, 11), Share(7, 26)])
    seen = Counter()
    for number in range(1, 9):
        seen.update(plan.epoch(number).order.tolist())
        for members, drawn in ((range(30), 11), (range(30, 37), 26)):
            times = [seen[index] for index in members]
            assert sum(times) == drawn * number
            assert max(times) - min(times) <= 1
