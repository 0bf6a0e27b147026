"""The paper's method in plain float64 SciPy, straight from its equations. It shares no code with the engine."""

from itertools import product

import numpy as np
from scipy.signal import get_window
from scipy.special import logsumexp, softmax
from scipy.stats import norm

WINDOW = get_window("hann", 400)


def compute_stft(x):
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(np.pad(x, (240, 480)), 400)[::160] * WINDOW, 512)


def compute_istft(spectrum, length):
    out, weight = np.zeros((2, 160 * len(spectrum) + 400))
    for t, frame in enumerate(np.fft.irfft(spectrum)[:, :400]):
        out[160 * t : 160 * t + 400] += frame * WINDOW
        weight[160 * t : 160 * t + 400] += WINDOW**2
    return out[240 : 240 + length] / weight[240 : 240 + length]


def compute_log_power(x, level):
    return np.log(abs(compute_stft(x)) ** 2 / level + 1e-7)


def _get_parameters(voice):
    return np.log(voice.weights.astype(float)), voice.means.astype(float), voice.variances.astype(float)


def compute_posterior(z, voices, temper=1.0):
    """(mask, mmse) of one frame, summed over every combination of components. The target is voices[0]."""
    index = np.array(list(product(*(range(len(voice.weights)) for voice in voices)))).T
    log_w = []
    log_p = []
    log_c = []
    for (weight, mean, variance), k in zip(map(_get_parameters, voices), index, strict=True):
        log_w.append(weight[k])
        log_p.append(norm.logpdf(z, mean, np.sqrt(variance))[k])
        log_c.append(norm.logcdf(z, mean, np.sqrt(variance))[k])
    log_dominance = np.array([p + sum(log_c) - c for p, c in zip(log_p, log_c, strict=True)])  # talker s is the loudest
    likelihood = logsumexp(log_dominance, 0)  # (13)
    w = softmax(sum(log_w) + temper * likelihood.sum(1))  # (14) to (16)
    m = np.exp(log_dominance[0] - likelihood)
    _, mean, variance = _get_parameters(voices[0])
    masked_mean = mean[index[0]] - variance[index[0]] * np.exp(log_p[0] - log_c[0])
    return w @ m, w @ (m * z + (1 - m) * masked_mean)  # (27), (22)


def compute_max_vq_mask(z, target, other):
    (wx, mx, vx) = _get_parameters(target)
    (wy, my, vy) = _get_parameters(other)
    is_target = mx[:, None] > my
    score = np.where(is_target, norm.logpdf(z, mx, np.sqrt(vx))[:, None], norm.logpdf(z, my, np.sqrt(vy))).sum(-1)
    return is_target[np.unravel_index((score + wx[:, None] + wy).argmax(), score.shape)]


def separate(x, target, other, method):
    """The paper's setting, for voices that were enrolled at one level."""
    z = compute_log_power(x, target.level)
    if method == "maxvq":
        gain = np.array([compute_max_vq_mask(frame, target, other) for frame in z])
    else:
        mask, mmse = np.moveaxis([compute_posterior(frame, [target, other]) for frame in z], 1, 0)
        scaled_log_power = np.maximum(z + 20, 0)
        log_soft = (
            scaled_log_power
            + mask * scaled_log_power
            - np.logaddexp(mask * scaled_log_power, (1 - mask) * scaled_log_power)
        )  # (28)
        gains = {
            "soft-mask": mask,
            "log-soft-mask": np.exp((log_soft - scaled_log_power) / 2),
            "mmse": np.exp((mmse - z) / 2),
        }
        gain = gains[method]
    return compute_istft(gain * compute_stft(x), len(x))
