"""Find the combinations of components, one per talker, that best explain a frame.

A combination's likelihood in a bin is Π C · Σ h, with C a component's distribution function and h its hazard. Only
Σ h couples the talkers. Messages between the talkers shortlist each one's components; a beam then adds one talker
at a time. The cost is linear in talkers and in components. With top_n = 0 nothing is left out.
"""

import math
from collections.abc import Sequence

import numpy as np

from rtsep.constants import BIN_COUNT
from rtsep.dsp.frontend import PADDED_BIN_COUNT
from rtsep.errors import RtsepError
from rtsep.inference.coupling import OUTLIER_HAZARD, TILE_ROW_COUNT, sum_log_hazards
from rtsep.inference.talker import TalkerModel, predict_prior, screen_components, tabulate_hazards
from rtsep.native.functions import LOG_ZERO, add_scaled, fill, softmax, sum_weighted_rows
from rtsep.native.jit import kernel
from rtsep.native.simd import (
    LANES,
    lane_max,
    load,
    load_scalar,
    round_up_to_lanes,
    store,
)
from rtsep.native.structs import Floats, Floats2, Ints, Ints2, Struct, zeros

SCREENING_MARGIN = 0.8 * BIN_COUNT  # in Σ_d u² / 2 over the bins where a component lies above the frame
INITIAL_MESSAGE_HAZARD = 0.05  # about the hazard of a component that lies two deviations under the frame
MESSAGE_TEMPER = 0.01  # much flatter than the posterior, so that rival explanations of a frame stay on the shortlists
MESSAGE_ITERATIONS = 2
MAX_COMBINATIONS = 2**21


class Search(Struct):
    talkers: list[TalkerModel]  # the target first
    talker_count: int
    bandwidth: int  # of the latest frame: an index into BANDWIDTH_BINS
    temper: float
    top_n: int
    beam_limit: int  # components on a shortlist, and rows in the beam; 0 is no limit
    screening_margin: float
    table_limit: int  # components per talker that get tables, picked by masked_log_density; 0 is no limit
    beam: Ints2  # (beam_width, talker_count): components chosen so far
    next_beam: Ints2
    beam_width: int
    scores: Floats  # (beam_width × the last talker's shortlist,) log posteriors, but for a constant
    best_indices: Ints  # indices into scores
    hazard_sums: Floats2  # (beam_width, PADDED_BIN_COUNT): Σ h over all talkers but the one being scored
    base_scores: Floats  # (beam_width,): those talkers' own part of the score
    tile: Floats2  # scratch
    sums: Floats2
    component_scores: Floats

    def __init__(self, talkers: Sequence[TalkerModel], temper: float, top_n: int) -> None:
        sizes = [len(talker.mean) for talker in talkers]
        self.talkers = list(talkers)
        self.talker_count = len(talkers)
        self.temper = temper
        self.top_n = top_n if top_n < math.prod(sizes) else 0
        self.beam_limit = round_up_to_lanes(self.top_n)
        self.screening_margin = SCREENING_MARGIN if self.top_n else math.inf
        is_coarse = 0 < self.top_n <= LANES // 2
        if is_coarse:  # so few combinations need half the margin
            self.screening_margin /= 2
        if max(sizes) > 2 * self.beam_limit:  # large voices have many components that are nearly alike
            self.beam_limit = round_up_to_lanes(3 * self.top_n // 2)
        self.table_limit = self.beam_limit * (1 if is_coarse else 2)
        beam_width = min(self.beam_limit or math.inf, math.prod(sizes[:-1]))
        if beam_width * max(sizes) > MAX_COMBINATIONS:
            raise RtsepError(f"These voices have too many combinations for top_n={top_n}. Use a small one, such as 32.")
        self.beam, self.next_beam = (zeros(int(beam_width), self.talker_count, dtype=np.int64) for _ in range(2))
        self.scores = zeros(round_up_to_lanes(int(beam_width) * max(sizes)) + LANES)
        self.best_indices = zeros(max(self.beam_limit or len(self.scores), *sizes), dtype=np.int64)
        rows = int(beam_width) + TILE_ROW_COUNT
        self.hazard_sums = zeros(rows, PADDED_BIN_COUNT)
        self.base_scores = zeros(rows)
        self.sums = zeros(rows, LANES)
        self.tile = zeros(PADDED_BIN_COUNT, LANES)
        self.component_scores = zeros(LANES)


@kernel
def _score_shortlist(search: Search, talker: TalkerModel, rows: int) -> None:
    """scores[n, j] = base_scores[n] + log prior + temper · Σ_d log(C · (hazard_sums[n] + h)), for shortlist[j]."""
    scores = search.scores
    sums = search.sums
    component_scores = search.component_scores
    count = talker.shortlist_length
    temper = search.temper
    for first in range(0, count, LANES):
        components = talker.shortlist[first : min(first + LANES, count)]
        sum_log_hazards(search.hazard_sums, rows, talker.hazard, components, search.tile, sums)
        for j in range(len(components)):
            component_scores[j] = talker.log_prior[components[j]] + temper * talker.log_cdf[components[j]]
        for n in range(rows):
            store(sums, n * LANES, search.base_scores[n] + load(component_scores, 0) + temper * load(sums, n * LANES))
            if len(components) == LANES:
                store(scores, n * count + first, load(sums, n * LANES))
            else:
                for j in range(len(components)):
                    scores[n * count + first + j] = sums[n, j]


@kernel
def select_top_scores(scores: Floats, count: int, limit: int, min_score: float, best_indices: Ints) -> int:
    """Put the indices of the `limit` highest of scores[:count] into best_indices, unordered, and return their count.

    limit = 0 is no limit. Scores under min_score are left out.
    """
    size = 0
    i = -1
    while i + 1 < count:
        i += 1
        score = scores[i]
        if i % LANES == 0 and lane_max(load(scores, i)) < min_score:
            i += LANES - 1
        if score < min_score:
            continue
        offset = size
        if size < limit or limit == 0:
            size += 1
            while limit and offset > 0 and load_scalar(scores, load_scalar(best_indices, (offset - 1) // 2)) > score:
                best_indices[offset] = load_scalar(best_indices, (offset - 1) // 2)
                offset = (offset - 1) // 2
        else:  # best_indices is a full min-heap
            offset = 0
            child = 1
            while child < limit:
                if child + 1 < limit:
                    child += load_scalar(scores, load_scalar(best_indices, child + 1)) < load_scalar(
                        scores, load_scalar(best_indices, child)
                    )
                if load_scalar(scores, load_scalar(best_indices, child)) >= score:
                    break
                best_indices[offset] = load_scalar(best_indices, child)
                offset = child
                child = 2 * child + 1
        best_indices[offset] = i
        if size == limit:
            min_score = scores[best_indices[0]]
    return size


@kernel
def _keep_best_components(search: Search, talker: TalkerModel, limit: int) -> None:
    """Reduce the talker's shortlist to the `limit` components that have the highest `scores`."""
    best_indices = search.best_indices
    count = talker.shortlist_length
    talker.shortlist_length = select_top_scores(search.scores, count, limit, -math.inf, best_indices)
    for j in range(talker.shortlist_length):
        best_indices[j] = talker.shortlist[best_indices[j]]
    for j in range(talker.shortlist_length):
        talker.shortlist[j] = best_indices[j]


@kernel
def _sum_messages(search: Search, n: int, first: int, excluded_index: int) -> None:
    """hazard_sums[n] = OUTLIER_HAZARD + the messages of talkers[first:], except the one at excluded_index."""
    fill(search.hazard_sums[n], OUTLIER_HAZARD)
    search.base_scores[n] = 0
    for talker_index in range(first, search.talker_count):
        if talker_index != excluded_index:
            add_scaled(search.hazard_sums[n], 1.0, search.talkers[talker_index].message, 0)


@kernel
def _shortlist_components(search: Search) -> None:
    """Score each talker alone against what the others are expected to explain, and keep its best components."""
    for talker_index in range(search.talker_count):
        fill(search.talkers[talker_index].message[0], INITIAL_MESSAGE_HAZARD)
    for iteration in range(MESSAGE_ITERATIONS * search.talker_count):
        talker_index = iteration % search.talker_count
        talker = search.talkers[talker_index]
        _sum_messages(search, 0, 0, talker_index)
        _score_shortlist(search, talker, 1)
        fill(talker.posterior, LOG_ZERO)
        for j in range(talker.shortlist_length):
            talker.posterior[talker.shortlist[j]] = MESSAGE_TEMPER / search.temper * search.scores[j]
        softmax(talker.posterior)
        sum_weighted_rows(talker.posterior, talker.hazard, talker.message[0])
        if iteration >= (MESSAGE_ITERATIONS - 1) * search.talker_count:
            _keep_best_components(search, talker, search.beam_limit)


@kernel
def prepare_search(search: Search, log_power: Floats) -> None:
    """Tabulate log_power (PADDED_BIN_COUNT,), and fill the beam with choices for every talker but the last."""
    for talker_index in range(search.talker_count):
        talker = search.talkers[talker_index]
        predict_prior(talker)
        screen_components(talker, log_power, search.bandwidth, search.screening_margin)
        if search.table_limit:
            for j in range(talker.shortlist_length):
                k = talker.shortlist[j]
                search.scores[j] = talker.log_prior[k] + search.temper * talker.masked_log_density[k]
            _keep_best_components(search, talker, search.table_limit)
        tabulate_hazards(talker, log_power, search.bandwidth)
    if search.table_limit > search.beam_limit or (search.top_n and search.talker_count > 2):
        _shortlist_components(search)
    search.beam_width = 1
    for talker_index in range(search.talker_count - 1):
        talker = search.talkers[talker_index]
        search.beam_width = select_top_scores(
            search.scores, extend_beam(search, talker_index), search.beam_limit, -math.inf, search.best_indices
        )
        for n in range(search.beam_width):
            parent, j = divmod(search.best_indices[n], talker.shortlist_length)
            for previous_index in range(talker_index):
                search.next_beam[n, previous_index] = search.beam[parent, previous_index]
            search.next_beam[n, talker_index] = talker.shortlist[j]
        for n in range(search.beam_width):
            for previous_index in range(talker_index + 1):
                search.beam[n, previous_index] = search.next_beam[n, previous_index]


@kernel
def extend_beam(search: Search, talker_index: int) -> int:
    """Score each row of the beam with each shortlisted component of this talker. Returns the number of scores."""
    talker = search.talkers[talker_index]
    for n in range(search.beam_width):
        _sum_messages(search, n, talker_index + 1, talker_index)
        for previous_index in range(talker_index):
            beam_talker = search.talkers[previous_index]
            k = search.beam[n, previous_index]
            add_scaled(search.hazard_sums[n], 1.0, beam_talker.hazard, k)
            search.base_scores[n] += beam_talker.log_prior[k] + search.temper * beam_talker.log_cdf[k]
    _score_shortlist(search, talker, search.beam_width)
    return search.beam_width * talker.shortlist_length


@kernel
def get_component(search: Search, combination: int, talker_index: int) -> int:
    """This talker's component in the combination that has this index in `scores`."""
    talker = search.talkers[search.talker_count - 1]
    row, j = divmod(combination, talker.shortlist_length)
    return talker.shortlist[j] if talker_index == search.talker_count - 1 else search.beam[row, talker_index]
