"""Cepstral log likelihood ratios of the stream's voices against the background voice, as features for the gate."""

import math
from collections.abc import Sequence

import numpy as np

from rtsep.gate.cepstral_model import (
    CEPSTRUM_COUNTS,
    CEPSTRUM_SIZE,
    ENVELOPE_COUNTS,
    CepstralModel,
    ChannelEstimate,
    compute_compensated_log_likelihood,
    compute_log_likelihood,
    create_transform_layers,
)
from rtsep.inference.talker import TalkerModel
from rtsep.native.functions import clip
from rtsep.native.jit import entry, kernel
from rtsep.native.structs import Floats, Floats2, Struct, zeros
from rtsep.nn.layers import OVERWRITE, Int8Linear, apply_linear_int8
from rtsep.voices.background import load_background_voice

MAX_RATIO_NATS = 12.0  # that one frame can count for
NATS_PER_UNIT = 4.0  # of a feature
REFRESHED_COMPONENT_COUNT = 3  # per frame


def _pool_talkers(talkers: Sequence[TalkerModel]) -> CepstralModel:
    log_weight = np.concatenate([talker.log_weight[: len(talker.mean)] for talker in talkers])
    return CepstralModel(log_weight - np.log(len(talkers)), np.concatenate([talker.mean for talker in talkers]))


class RatioScorer(Struct):
    transforms: list[Int8Linear]
    background: CepstralModel
    enrolled: CepstralModel  # the target
    adapted: list[CepstralModel]  # the target, then the others pooled
    talkers: list[TalkerModel]
    adapted_role_count: int  # several others do not adapt
    refresh_index: int
    background_channel: ChannelEstimate
    enrolled_channel: ChannelEstimate
    cepstrum: Floats
    background_log_likelihood: float
    own_ratios: Floats2  # (band, component): the weighted ratio of the target's own mean
    self_ratios: Floats  # their sum per band. Some voices lie near the background
    enrolled_refresh_index: int

    def __init__(self, talkers: Sequence[TalkerModel]) -> None:
        background = load_background_voice()
        self.transforms = create_transform_layers()
        self.background = CepstralModel(np.log(background.weights), background.means)
        self.enrolled = _pool_talkers(talkers[:1])
        self.adapted = [_pool_talkers(talkers[:1]), _pool_talkers(talkers[1:])]
        self.talkers = list(talkers)
        self.adapted_role_count = 2 if len(talkers) == 2 else 1
        self.background_channel = ChannelEstimate()
        self.enrolled_channel = ChannelEstimate()
        self.cepstrum = zeros(CEPSTRUM_SIZE)
        self.own_ratios = zeros(2, len(self.enrolled.log_weight))
        self.self_ratios = zeros(2)
        _compute_self_ratios(self)


@kernel
def _scale_ratio(ratio: float) -> float:
    return clip(ratio, MAX_RATIO_NATS) / NATS_PER_UNIT


@kernel
def _compute_enrolled_ratio(scorer: RatioScorer, band_index: int, log_power: Floats) -> float:
    """The enrolled target's scaled ratio. Sets cepstrum and background_log_likelihood."""
    count = CEPSTRUM_COUNTS[band_index]
    apply_linear_int8(scorer.transforms[band_index], log_power, scorer.cepstrum, OVERWRITE)
    scorer.background_log_likelihood = compute_log_likelihood(scorer.background, band_index, scorer.cepstrum, count)
    enrolled = compute_log_likelihood(scorer.enrolled, band_index, scorer.cepstrum, count)
    return _scale_ratio(enrolled - scorer.background_log_likelihood)


@kernel
def _update_self_ratio(scorer: RatioScorer, band_index: int, k: int, mean: Floats) -> None:
    ratio = math.exp(scorer.enrolled.log_weight[k]) * _compute_enrolled_ratio(scorer, band_index, mean)
    scorer.self_ratios[band_index] += ratio - scorer.own_ratios[band_index, k]
    scorer.own_ratios[band_index, k] = ratio


@entry
def _compute_self_ratios(scorer: RatioScorer) -> None:
    means = scorer.talkers[0].mean
    for band_index in range(2):
        for k in range(len(means)):
            _update_self_ratio(scorer, band_index, k, means[k])


@kernel
def _copy_mean(scorer: RatioScorer, model: CepstralModel, band_index: int, k: int, mean: Floats) -> None:
    apply_linear_int8(scorer.transforms[band_index], mean, scorer.cepstrum, OVERWRITE)
    for c in range(CEPSTRUM_SIZE):
        model.cepstra[band_index, c, k] = scorer.cepstrum[c]


@kernel
def _refresh_adapted_component(scorer: RatioScorer, band_index: int) -> None:
    """Copy one component's adapted mean into its cepstral model. Successive calls visit them all."""
    role = scorer.refresh_index % scorer.adapted_role_count
    means = scorer.talkers[role].mean
    k = scorer.refresh_index // scorer.adapted_role_count % len(means)
    _copy_mean(scorer, scorer.adapted[role], band_index, k, means[k])
    scorer.refresh_index += 1


@kernel
def refresh_enrolled_components(scorer: RatioScorer, band_index: int, means: Floats2) -> None:
    """Likewise, for a target whose enrolled `means` change while the stream runs."""
    for _ in range(REFRESHED_COMPONENT_COUNT):
        k = scorer.enrolled_refresh_index = (scorer.enrolled_refresh_index + 1) % len(means)
        scorer.enrolled.log_weight[k] = scorer.adapted[0].log_weight[k] = scorer.talkers[0].log_weight[k]
        _copy_mean(scorer, scorer.enrolled, band_index, k, means[k])
        _update_self_ratio(scorer, band_index, k, means[k])


@kernel
def write_mixture_ratios(scorer: RatioScorer, band_index: int, log_power: Floats, weight: float, out: Floats) -> None:
    """Write nine features of the mixture to `out`. weight: the frame's audibility, from 0 to 1.

    0 to 4: the ratios of the enrolled target, the adapted target, the adapted others, the target without the channel
    and the target without the pitch. 5, 6: how well the background fits, and how much better without the channel.
    7: the target's self-ratio. 8: the strength of the harmonics.
    """
    _refresh_adapted_component(scorer, band_index)
    out[0] = _compute_enrolled_ratio(scorer, band_index, log_power)
    cepstrum = scorer.cepstrum
    background = scorer.background_log_likelihood
    count = CEPSTRUM_COUNTS[band_index]
    for role in range(2):
        out[1 + role] = _scale_ratio(
            compute_log_likelihood(scorer.adapted[role], band_index, cepstrum, count) - background
        )
    compensated_target = compute_compensated_log_likelihood(
        scorer.enrolled, band_index, cepstrum, scorer.enrolled_channel, weight
    )
    compensated_background = compute_compensated_log_likelihood(
        scorer.background, band_index, cepstrum, scorer.background_channel, weight
    )
    out[3] = _scale_ratio(2 * (compensated_target - compensated_background))
    envelope_count = ENVELOPE_COUNTS[band_index]
    target_envelope = compute_log_likelihood(scorer.enrolled, band_index, cepstrum, envelope_count)
    out[4] = 2 * _scale_ratio(
        target_envelope - compute_log_likelihood(scorer.background, band_index, cepstrum, envelope_count)
    )
    out[5] = math.log(1 - background) - 2.5
    out[6] = _scale_ratio(compensated_background - background)
    for index in range(7):
        out[index] *= weight
    out[7] = scorer.self_ratios[band_index] - 1
    harmonic_power = 0.0
    for c in range(envelope_count, count):
        harmonic_power += cepstrum[c] * cepstrum[c]
    out[8] = math.log(harmonic_power / (count - envelope_count) + 0.02) + 1
