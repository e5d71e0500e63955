"""Greedy decoding that then branches at its lowest-margin word choices.

This recovers most of the accuracy of a beam search in a few extra decoder steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from roomside.audio.stt.local import FloatArray

MAX_BRANCHES = 2
_PRUNING_DELAY_TOKENS = 3
"""After this many tokens, a branch that scores below the greedy prefix of the same length is pruned."""
_MAX_BRANCH_PROBABILITY = 0.7
_FIRST_WORD_TOKEN = 256
"""Lower ids are single characters. A branch at punctuation would only favour the shorter hypothesis."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    log_probability: float
    kv_cache: list[FloatArray]
    """The decoder's state before the last token."""
    last_probabilities: FloatArray | None
    is_complete: bool = False

    def append_token(self, token: int, probabilities: FloatArray, kv_cache: list[FloatArray]) -> Hypothesis:
        log_probability = self.log_probability + math.log(probabilities[token])
        return Hypothesis([*self.tokens, token], log_probability, kv_cache, probabilities)

    def mark_complete(self, end_probability: float) -> Hypothesis:
        log_probability = self.log_probability + math.log(end_probability)
        return replace(self, log_probability=log_probability, is_complete=True)


type GreedyStep = Callable[[Hypothesis], Hypothesis | None]
"""Appends the most probable token to a hypothesis, or returns None if it cannot be extended."""


def find_best_hypothesis(initial: Hypothesis, extend_greedily: GreedyStep, end_token: int) -> Hypothesis:
    best, greedy_scores = initial, []
    branches: list[tuple[float, Hypothesis]] = []
    while extended := extend_greedily(best):
        greedy_scores.append(best.log_probability)
        if branch := _create_branch(best, extended, end_token):
            # Truncated at each step, because every branch holds a key-value cache.
            branches = sorted([*branches, branch], key=itemgetter(0))[:MAX_BRANCHES]
        best = extended
    for _, hypothesis in branches:
        best = _explore_branch(hypothesis, best, greedy_scores, extend_greedily)
    return best


def _create_branch(
    prefix: Hypothesis, extended: Hypothesis, end_token: int
) -> tuple[float, Hypothesis] | None:
    """If the last token of `extended` was uncertain, return its margin and `prefix` plus the runner-up."""
    probabilities = extended.last_probabilities
    if extended.is_complete or probabilities is None:
        return None
    token = extended.tokens[-1]
    if token < _FIRST_WORD_TOKEN or probabilities[token] >= _MAX_BRANCH_PROBABILITY:
        return None
    runner_up = int(np.argpartition(probabilities, -2)[-2])
    if runner_up == token or not _FIRST_WORD_TOKEN <= runner_up < end_token:
        return None
    margin = float(probabilities[token] / probabilities[runner_up])
    return margin, prefix.append_token(runner_up, probabilities, extended.kv_cache)


def _explore_branch(
    branch: Hypothesis, best: Hypothesis, greedy_scores: list[float], extend_greedily: GreedyStep
) -> Hypothesis:
    """Extend `branch` for as long as it can outscore `best`, and return the more probable of the two."""
    prunable_lengths = range(len(branch.tokens) + _PRUNING_DELAY_TOKENS, len(greedy_scores))
    while branch.log_probability > best.log_probability:
        length = len(branch.tokens)
        is_prunable = not branch.is_complete and length in prunable_lengths
        if is_prunable and branch.log_probability < greedy_scores[length]:
            break
        if not (extended := extend_greedily(branch)):
            return branch
        branch = extended
    return best
