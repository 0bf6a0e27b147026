"""MAXVQ (Roweis), the paper's baseline: the single best combination, and a binary mask."""

import math

from rtsep.dsp.frontend import PADDED_BIN_COUNT
from rtsep.inference.estimates import Estimates
from rtsep.inference.search import Search, get_component, prepare_search
from rtsep.native.functions import LOG_ZERO, fill, log
from rtsep.native.jit import kernel
from rtsep.native.simd import LANES, lane_sum, load, maximum, splat, store, where_greater
from rtsep.native.structs import Floats


@kernel
def _tabulate_densities(search: Search, log_power: Floats) -> None:
    """Replace the shortlisted hazards, which the search has finished with, by each bin's log density."""
    for talker_index in range(search.talker_count):
        talker = search.talkers[talker_index]
        for k in talker.shortlist[: talker.shortlist_length]:
            for d in range(0, PADDED_BIN_COUNT, LANES):
                inverse_std = load(talker.inverse_std, (k, d))
                u = (load(log_power, d) - load(talker.mean, (k, d))) * inverse_std
                store(
                    talker.hazard,
                    (k, d),
                    (log(inverse_std) - 0.5 * u * u) * load(talker.bin_masks, (search.bandwidth, d)),
                )


@kernel
def compute_max_vq_mask(estimates: Estimates, log_power: Floats) -> None:
    """Score each bin under the component with the largest mean there. The mask is 1 where that is the target's."""
    search = estimates.search
    means = estimates.peak
    densities = estimates.total
    mask = estimates.mask
    prepare_search(search, log_power)
    _tabulate_densities(search, log_power)
    last = search.talkers[search.talker_count - 1]
    top_score = -math.inf
    best_combination = 0
    last_means = last.mean
    last_densities = last.hazard
    for n in range(search.beam_width):
        fill(means, LOG_ZERO)
        prior = 0.0
        for talker_index in range(search.talker_count - 1):
            talker = search.talkers[talker_index]
            k = search.beam[n, talker_index]
            prior += talker.log_prior[k]
            for d in range(0, PADDED_BIN_COUNT, LANES):
                mean = load(talker.mean, (k, d))
                max_mean = load(means, d)
                store(densities, d, where_greater(max_mean, mean, load(densities, d), load(talker.hazard, (k, d))))
                store(means, d, maximum(max_mean, mean))
        for j in range(last.shortlist_length):
            k = last.shortlist[j]
            total = splat(0.0)
            for d in range(0, PADDED_BIN_COUNT, LANES):
                last_component = load(last_means, (k, d)), load(last_densities, (k, d))
                total += where_greater(load(means, d), last_component[0], load(densities, d), last_component[1])
            score = prior + last.log_prior[k] + lane_sum(total)
            if score > top_score:
                top_score = score
                best_combination = n * last.shortlist_length + j
    fill(mask, 1.0)
    target_mean = search.talkers[0].mean[search.beam[best_combination // last.shortlist_length, 0]]
    for talker_index in range(1, search.talker_count):
        other_mean = search.talkers[talker_index].mean[get_component(search, best_combination, talker_index)]
        for d in range(0, PADDED_BIN_COUNT, LANES):
            store(mask, d, where_greater(load(target_mean, d), load(other_mean, d), load(mask, d), 0.0))
