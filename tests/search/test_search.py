import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch

from seqtrain.search.beam import beam_search, best_continuations
from seqtrain.search.constraints import Constraints
from seqtrain.search.sampling import Sampler, choose_tokens, likeliest

END, START, CPU = 0, 9, torch.device("cpu")


class Toy:
    """A decoder whose next-token probabilities are `table(sentence, tokens so far)`."""

    def __init__(self, table, sentences=1):
        self.table, self.rows = table, [(n, None) for n in range(sentences)]

    def step(self, tokens):
        pairs = zip(self.rows, tokens.flatten().tolist(), strict=True)
        self.rows = [(n, () if past is None else (*past, token)) for (n, past), token in pairs]
        probabilities = torch.tensor(np.array([self.table(*row) for row in self.rows]))
        return probabilities.float().log().unflatten(0, tokens.shape)

    def reorder(self, rows, sentences):
        self.rows = [self.rows[row] for row in rows.tolist()]


def random_table(sentence, past):
    return np.random.default_rng([sentence, len(past), *past]).dirichlet([0.6] * 4)


def constraints(lengths, **options):
    return Constraints(START, END, lengths, CPU, **options)


def exhaustive(sentence, longest, penalty):
    scored = []
    for length in range(longest + 1):
        for ids in itertools.product([1, 2, 3], repeat=length):
            steps = (random_table(sentence, ids[:n])[t] for n, t in enumerate((*ids, END)))
            scored.append((sum(map(math.log, steps)) / (length + 1) ** penalty, list(ids)))
    return sorted(scored, reverse=True)


@pytest.mark.parametrize("penalty", [0.0, 0.6, 1.0, 2.0])
def test_a_wide_beam_agrees_with_exhaustive_search(penalty):
    lengths = [4, 1, 3, 4, 2, 4]
    found = beam_search(Toy(random_table, 6), constraints(lengths), 128, penalty, n_best=3)
    for sentence, hypotheses in enumerate(found):
        scores, outputs = zip(*exhaustive(sentence, lengths[sentence], penalty)[:3], strict=True)
        assert [h.ids for h in hypotheses[:3]] == list(outputs)
        assert [h.score(penalty) for h in hypotheses[:3]] == pytest.approx(scores, abs=1e-5)


def test_early_stopping_does_not_depend_on_the_cap():
    def steps(cap, stops_early):
        seen = []

        def table(sentence, past):  # after two tokens, an ending or a long and likely detour
            seen.append(len(past))
            return [0.6, 0.4, 0, 0] if len(past) == 2 else [1e-9, 0.5, 0.5, 0]

        (found,) = beam_search(Toy(table), constraints([cap]), 3, 1.0, stops_early=stops_early)
        assert len(found[0].ids) == 2
        return max(seen)

    assert steps(30, True) == steps(300, True) < 10
    assert steps(300, False) > 5 * steps(30, False)


@pytest.mark.parametrize("vocabulary", [3, 128, 300, 5000])
@pytest.mark.parametrize("width", [1, 5])
def test_searching_by_blocks_finds_what_topk_does(vocabulary, width):
    generator = torch.Generator().manual_seed(0)
    log_probs = torch.randn(7, width, vocabulary, generator=generator)
    log_probs[0, :, -3:] += 9  # in the last block, which may be short
    scores = torch.randn(7, width, generator=generator)
    best, places = (scores[:, :, None] + log_probs).flatten(1).topk(min(10, width * vocabulary))
    totals, parents, tokens = best_continuations(scores, log_probs, 10)
    assert torch.equal(totals, best)
    assert torch.equal(parents * vocabulary + tokens, places)


def test_a_long_hypothesis_wins_after_short_ones_have_ended():
    def table(_, past):
        if past[:1] == (2,):
            return [0.997, 0.001, 0.001, 0.001] if len(past) == 8 else [0.001, 0.001, 0.997, 0.001]
        return [0.6, 0.15, 0.24, 0.01]

    assert beam_search(Toy(table), constraints([12]), 2, 1.0)[0][0].ids == [2] * 8
    assert beam_search(Toy(table), constraints([12]), 2, 0.0)[0][0].ids == []


SEARCHES = {
    "beam": lambda stepper, limits: beam_search(stepper, limits, 3, 1.0),
    "greedy": lambda stepper, limits: choose_tokens(stepper, limits, likeliest),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
class TestRules:
    def test_a_model_that_prefers_blanks_still_writes_something_visible(self, search):
        for odds in ([0.9, 0.09, 0.007, 0.003], [0.09, 0.9, 0.007, 0.003]):
            ids = search(Toy(lambda *_, odds=odds: odds), constraints([5], invisible_ids=[1]))[0][
                0
            ].ids
            assert set(ids) - {1}

    def test_an_endless_output_is_capped_and_marked(self, search):
        found = search(Toy(lambda *_: [1e-9, 0.8, 0.1, 0.1], 2), constraints([3, 5]))
        assert [(h[0].ids, h[0].capped) for h in found] == [([1] * 3, True), ([1] * 5, True)]

    def test_prefixes_are_forced_and_bans_hold(self, search):
        limits = constraints([6, 6, 1], prefixes=[[3, 3, 2], [], [2, 2]], banned_ids=[1])
        first, second, third = (h[0].ids for h in search(Toy(random_table, 3), limits))
        assert (first[:3], third) == ([3, 3, 2], [2, 2])
        assert 1 not in first + second

    @pytest.mark.parametrize("n", [1, 2, 3])
    def test_no_ngram_repeats(self, search, n):
        stepper = Toy(lambda *_: [1e-9, 0.8, 0.15, 0.05])
        ids = search(stepper, constraints([9], no_repeat_ngram=n))[0][0].ids
        grams = [tuple(ids[start : start + n]) for start in range(len(ids) - n + 1)]
        assert len(set(grams)) == len(grams) >= 3

    def test_a_model_that_gives_nan_still_ends(self, search):
        assert (
            len(
                search(Toy(lambda *_: [math.nan] * 4), constraints([4], invisible_ids=[]))[0][0].ids
            )
            <= 4
        )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
        ({"top_k": 2}, [5 / 8, 3 / 8, 0]),
        ({"top_p": 0.6}, [5 / 8, 3 / 8, 0]),
        ({"top_p": 0.1}, [1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(options, expected):
    sampler = Sampler(0, [0], **options)
    stepper = Toy(lambda _, past: [1.0, 0, 0, 0] if past else [0, 0.5, 0.3, 0.2])
    (found,) = choose_tokens(stepper, constraints([3]), sampler, width=4000)
    drawn = Counter(hypothesis.ids[0] for hypothesis in found)
    assert [drawn[token] / 4000 for token in (1, 2, 3)] == pytest.approx(expected, abs=0.025)


def test_rare_tokens_are_sampled_at_their_rate_and_steps_are_independent():
    odds = torch.cat([torch.tensor([0.45, 0.45]), torch.full([2000], 0.1 / 2000)])
    sampler, log_probs = Sampler(3, range(4)), odds.log().expand(4, 2500, -1)
    first, second = (sampler(log_probs, np.arange(4), step) for step in (0, 1))
    assert (first > 1).float().mean().item() == pytest.approx(0.1, abs=0.01)
    assert len(first.unique()) > 700  # about 790 are expected
    for one, other in ((first, second), (first[:2], first[2:]), (first[:, :-1], first[:, 1:])):
        assert (one == other).float().mean().item() == pytest.approx(2 * 0.45**2, abs=0.025)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_draw_depends_on_the_seed_and_the_line_but_not_on_the_batch_or_device(device):
    log_probs = torch.randn(3, 50, 300, generator=torch.Generator().manual_seed(0))
    together = Sampler(1, [7, 8, 9])(log_probs, np.arange(3), 4)
    last = log_probs[2:].to(device)
    assert torch.equal(Sampler(1, [9])(last, np.arange(1), 4).cpu(), together[2:])
    assert not torch.equal(Sampler(2, [9])(last, np.arange(1), 4).cpu(), together[2:])
