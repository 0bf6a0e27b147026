"""The speaker encoder's equal error rate on held-out speakers, against others of similar pitch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from training.data.augment import Augmenter, apply_filter
from training.data.corpus import NATURAL_SPEED_INDEX, Corpus
from training.models.frontend import analyze_spectrum, compute_stft
from training.models.speaker_encoder import SpeakerEncoder

ENROLLMENT_SECONDS = 12
TEST_FRAMES = 150
TEST_STARTS = (0.6, 0.7, 0.8, 0.85)  # shares of a speaker's audio; the enrolment is from the first 0.4
MAX_LOG_PITCH_DIFFERENCE = 0.2


def compute_equal_error_rate(target_scores: Tensor, impostor_scores: Tensor) -> float:
    """In percent."""
    thresholds = target_scores.sort().values
    misses = torch.arange(len(thresholds), device=thresholds.device) / len(thresholds)
    false_accepts = (impostor_scores >= thresholds[:, None]).float().mean(1)
    return 100 * float(torch.maximum(misses, false_accepts).min())


class Trials:
    def __init__(self, corpus: Corpus, random: Augmenter) -> None:
        n = len(corpus.weight)
        speaker = torch.arange(n, device=random.device)
        ones = torch.ones(n, 1, device=random.device)

        def cut_clips(start: float, share: float, sample_count: int) -> Tensor:
            speed = torch.full_like(speaker, NATURAL_SPEED_INDEX)
            return corpus.cut_clips(speaker, speed, start * ones, share * ones, sample_count)

        enrollment = cut_clips(0, 0.4, ENROLLMENT_SECONDS * SAMPLE_RATE)
        test = torch.cat([cut_clips(start, 1 - start, TEST_FRAMES * HOP_SAMPLES) for start in TEST_STARTS])
        rir = random.draw_rir(len(test), random.draw_flag(len(test), 1.0))
        telephone = random.draw_telephone_band(1, 1.0)
        conditions = {
            "dry": (enrollment, test),
            "new-room": (enrollment, apply_filter(test, 0 * telephone, rir)),
            "telephone": (apply_filter(enrollment, telephone), apply_filter(test, telephone)),
        }
        self.conditions = {
            name: [analyze_spectrum(compute_stft(x)).log_power for x in pair] for name, pair in conditions.items()
        }
        test_speaker = speaker.repeat(len(TEST_STARTS))[:, None]
        self.is_target = test_speaker == speaker
        self.is_impostor = (corpus.log_pitch[test_speaker] - corpus.log_pitch).abs() < MAX_LOG_PITCH_DIFFERENCE
        self.is_impostor &= ~self.is_target
        self.is_cross_session = self.is_target & (corpus.session_counts > 1)

    def describe_errors(self, encoder: SpeakerEncoder) -> str:
        """Each condition's equal error rate over all speakers, then over those with several sessions."""
        parts = []
        for name, (enrollment, test) in self.conditions.items():
            scores = F.normalize(encoder.embed_speaker(test)) @ encoder.embed_speaker(enrollment).T
            trials = [is_trial for is_trial in (self.is_target, self.is_cross_session) if is_trial.any()]
            rates = (compute_equal_error_rate(scores[is_trial], scores[self.is_impostor]) for is_trial in trials)
            parts.append(f"{name} " + " / ".join(f"{rate:.1f}" for rate in rates))
        return "held-out EER %: " + ", ".join(parts)
