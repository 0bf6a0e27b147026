"""The soft mask and the MMSE spectrum, from the posterior over combinations."""

import math

from rtsep.constants import BIN_COUNT
from rtsep.dsp.frontend import PADDED_BIN_COUNT
from rtsep.inference.search import Search, extend_beam, get_component, prepare_search, select_top_scores
from rtsep.inference.talker import evaluate_normal
from rtsep.native.functions import LOG_ZERO, add_scaled, exp, fill, log, scale_in_place
from rtsep.native.jit import entry, kernel
from rtsep.native.simd import LANES, lane_sum, load, maximum, minimum, splat, store
from rtsep.native.structs import Floats, Floats2, Struct, zeros

NEGLIGIBLE_LOG_MASS = 9.0  # combinations are skipped while together they hold under e^-9 of the posterior


class Estimates(Struct):
    search: Search
    is_exact: int  # rescore without the search's OUTLIER_HAZARD
    with_mmse: int
    mask: Floats  # (PADDED_BIN_COUNT,)
    mmse: Floats  # (PADDED_BIN_COUNT,) log power
    total: Floats  # scratch rows
    peak: Floats
    target_fraction: Floats  # (PADDED_BIN_COUNT,): the target's part of Σ h in one combination

    def __init__(self, search: Search, is_exact: bool, with_mmse: bool = True) -> None:
        self.search = search
        self.is_exact = is_exact
        self.with_mmse = with_mmse
        self.mask, self.mmse, self.total, self.peak, self.target_fraction = (zeros(PADDED_BIN_COUNT) for _ in range(5))


@kernel
def _evaluate_from_tables(estimates: Estimates, combination: int) -> float:
    """Set target_fraction and return the combination's score."""
    search = estimates.search
    total = estimates.total
    fill(total, 0.0)
    for talker_index in range(search.talker_count):
        add_scaled(total, 1.0, search.talkers[talker_index].hazard, get_component(search, combination, talker_index))
    hazard = search.talkers[0].hazard
    k = get_component(search, combination, 0)
    for d in range(0, PADDED_BIN_COUNT, LANES):
        store(estimates.target_fraction, d, load(hazard, (k, d)) / load(total, d))
    return search.scores[combination]


@kernel
def _evaluate_exactly(estimates: Estimates, combination: int, log_power: Floats) -> float:
    """As `_evaluate_from_tables`, however small the hazards are: each bin's sum is kept as total · exp(peak)."""
    search = estimates.search
    total = estimates.total
    peak = estimates.peak
    target_fraction = estimates.target_fraction
    fill(total, 0.0)
    fill(peak, LOG_ZERO)
    score = 0.0
    for talker_index in range(search.talker_count):
        talker = search.talkers[talker_index]
        k = get_component(search, combination, talker_index)
        score += talker.log_prior[k] + search.temper * talker.log_cdf[k]
        for d in range(0, PADDED_BIN_COUNT, LANES):
            inverse_std = load(talker.inverse_std, (k, d))
            u = (load(log_power, d) - load(talker.mean, (k, d))) * inverse_std
            power = -0.5 * maximum(u, 0.0) * u
            top_score = maximum(load(peak, d), power)
            hazard = inverse_std * evaluate_normal(u)[0] * exp(power - top_score)
            rescale = exp(load(peak, d) - top_score)
            store(total, d, load(total, d) * rescale + hazard)
            store(target_fraction, d, hazard if talker_index == 0 else load(target_fraction, d) * rescale)
            store(peak, d, top_score)
    logs = splat(0.0)
    for d in range(0, PADDED_BIN_COUNT, LANES):
        store(target_fraction, d, load(target_fraction, d) / load(total, d))
        logs += log(load(total, d)) + load(peak, d)
    return score + search.temper * lane_sum(logs)


@kernel
def compute_estimates(estimates: Estimates, log_power: Floats) -> None:
    """Set mask (27), mmse (22) and each talker's posterior for z = log_power (PADDED_BIN_COUNT,).

    With m = h_x / Σ h, a combination's terms are m and m·z + (1 - m)·(mean - variance·h_x).
    """
    search = estimates.search
    mask = estimates.mask
    mmse = estimates.mmse
    prepare_search(search, log_power)
    scores = search.scores
    target = search.talkers[0]
    count = extend_beam(search, search.talker_count - 1)
    select_top_scores(scores, count, 1, -math.inf, search.best_indices)
    top_combination = search.best_indices[0]
    top_score = scores[search.best_indices[0]]
    # OUTLIER_HAZARD only raises scores, so they are upper bounds: what lies far under a true score can be skipped.
    if estimates.is_exact:
        top_score = min(top_score, _evaluate_exactly(estimates, top_combination, log_power))
    cutoff = top_score - NEGLIGIBLE_LOG_MASS - math.log(count) - 1e-6 * abs(top_score)
    count = select_top_scores(scores, count, search.top_n, cutoff, search.best_indices)
    fill(mask, 0.0)
    fill(mmse, 0.0)
    for talker_index in range(search.talker_count):
        fill(search.talkers[talker_index].posterior, 0.0)
    total = 0.0
    for n in range(count):
        combination = search.best_indices[n]
        score = (
            _evaluate_exactly(estimates, combination, log_power)
            if estimates.is_exact
            else _evaluate_from_tables(estimates, combination)
        )
        if score > top_score + 10:  # the top combination's upper bound was far too high
            for values in (mask, mmse):
                scale_in_place(values, math.exp(top_score - score))
            for talker_index in range(search.talker_count):
                scale_in_place(search.talkers[talker_index].posterior, math.exp(top_score - score))
            total = total * math.exp(top_score - score)
            top_score = score
        weight = math.exp(max(score - top_score, -35.0))
        k = get_component(search, combination, 0)
        total += weight
        for talker_index in range(search.talker_count):
            search.talkers[talker_index].posterior[get_component(search, combination, talker_index)] += weight
        for d in range(0, PADDED_BIN_COUNT, LANES):
            store(mask, d, load(mask, d) + weight * load(estimates.target_fraction, d))
        for d in range(0, PADDED_BIN_COUNT if estimates.with_mmse else 0, LANES):
            m = load(estimates.target_fraction, d)
            inverse_std = load(target.inverse_std, (k, d))
            masked_mean = load(target.mean, (k, d)) - load(target.hazard, (k, d)) / (inverse_std * inverse_std)
            store(mmse, d, load(mmse, d) + weight * (masked_mean + m * (load(log_power, d) - masked_mean)))
    for d in range(0, PADDED_BIN_COUNT, LANES):
        store(mask, d, minimum(load(mask, d) / total, 1.0))
        store(mmse, d, minimum(load(mmse, d) / total, load(log_power, d)))
    for talker_index in range(search.talker_count):
        scale_in_place(search.talkers[talker_index].posterior, 1 / total)


@entry
def estimate_frames(
    estimates: Estimates, log_powers: Floats2, log_power: Floats, masks: Floats2, mmses: Floats2
) -> None:
    """masks and mmses for log_powers, all (frames, BIN_COUNT). log_power: (PADDED_BIN_COUNT,) zeros."""
    for t in range(len(log_powers)):
        for d in range(BIN_COUNT):
            log_power[d] = log_powers[t, d]
        compute_estimates(estimates, log_power)
        for d in range(BIN_COUNT):
            masks[t, d] = estimates.mask[d]
            mmses[t, d] = estimates.mmse[d]
