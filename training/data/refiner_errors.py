"""Simulate the refiner's taking one talker for the other, which is too rare in the gate's examples to learn from."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.gate.features import LOG_ODDS, REFINED_SIGNAL, REFINER_LOGITS, TARGET_CONFIDENCE

MUTING_SHARE = 0.08  # of the crops, in which the refiner removes the target from some frame on
LEAKING_SHARE = 0.15  # in which it keeps the others for a while
MAX_LOG_ODDS_SHIFT = 2.0  # the verifier reads the refiner's verdict, and partly follows it
SMOOTHING_FRAMES = 21
_SWAPPED_PRODUCTS = [2, 1, 0, 4, 3, 5, 6]


def _swap_features(features: Tensor) -> Tensor:
    """The features if the refined signal and the residual changed places."""
    swapped = features.clone()
    refined, residual, kept_share = features[..., REFINED_SIGNAL : REFINED_SIGNAL + 3].unbind(-1)
    amplitude = (2 * (residual - features[..., 0])).exp()
    columns = residual, refined, -kept_share, (2 * amplitude - 1).clamp(max=2)
    swapped[..., REFINED_SIGNAL : REFINED_SIGNAL + 4] = torch.stack(columns, -1)
    swapped[..., REFINER_LOGITS : REFINER_LOGITS + 2] = features[..., REFINER_LOGITS : REFINER_LOGITS + 2].flip(-1)
    return swapped


def add_refiner_errors(features: Tensor, products: Tensor) -> tuple[Tensor, Tensor]:
    """features: (B, T, FEATURE_COUNT). products: (B, T, 7)."""
    batch_size, frame_count, _ = features.shape
    kind, start, length, shift = torch.rand(4, batch_size, 1)
    refined, _, residual, _, _, target, other = F.avg_pool1d(
        products.mT, SMOOTHING_FRAMES, 1, SMOOTHING_FRAMES // 2
    ).unbind(1)
    position = torch.arange(frame_count) / frame_count - 0.6 * start
    is_known = features[..., TARGET_CONFIDENCE] > 0.2
    is_muted = (kind < MUTING_SHARE) & (position > 0) & is_known & (target > 10 * other) & (refined > residual)
    is_leaked = (kind > 1 - LEAKING_SHARE) & (position > 0) & (position < length) & (other > 10 * target)
    is_swapped = (is_muted | (is_leaked & (residual > refined)))[..., None]
    features = torch.where(is_swapped, _swap_features(features), features)
    # The same run's log odds, then those weighted by their freshness, and their tanh
    change = -MAX_LOG_ODDS_SHIFT / 4 * shift * is_muted * (features[..., LOG_ODDS + 2] > 0)
    features[..., LOG_ODDS] += change
    features[..., LOG_ODDS + 4] += change * features[..., LOG_ODDS + 3]
    features[..., LOG_ODDS + 5] = (2 * features[..., LOG_ODDS]).tanh()
    return features, torch.where(is_swapped, products[..., _SWAPPED_PRODUCTS], products)
