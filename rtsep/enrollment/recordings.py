"""Learn a voice from recordings of one talker."""

import logging
import numbers
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsep.config import resolve_speaker_model
from rtsep.constants import (
    BIN_COUNT,
    COMPONENT_COUNT,
    FRAMES_PER_SECOND,
    MAX_COMPONENTS,
    MAX_ENROLLMENT_HOURS,
)
from rtsep.dsp.bandwidth import BANDWIDTH_MASKS
from rtsep.dsp.frontend import FrontEnd, analyze_block
from rtsep.enrollment.validation import validate_single_talker
from rtsep.errors import RtsepError
from rtsep.samples import Samples, downmix_to_mono, validate_sample_rate
from rtsep.speaker.embedding import embed_speech_frames, extend_embedding
from rtsep.speaker.model_files import SpeakerModelLike
from rtsep.speaker.models import SpeakerModel, embed_speech
from rtsep.voices.background import load_background_voice
from rtsep.voices.fitting import FrameSet, Progress, adapt_voice, fit_voice
from rtsep.voices.voice import Voice

RUN_SECONDS = 20  # frames are stored in runs of this length, which bounds EM's working memory
MAX_EMBEDDED_RUNS = 15  # spread over a longer enrolment; more would only cost time
MIN_SPEECH_SECONDS = 2.0
MIN_FRAMES_PER_COMPONENT = 2
MAX_EXTENSION_WEIGHT = 4.0  # a short addition to a voice is weighted up by at most this, towards a third of the whole

_logger = logging.getLogger(__name__)


class EnrollmentAudio:
    """The frames of one talker's recordings."""

    def __init__(self) -> None:
        self.runs: list[NDArray[np.float32]] = []  # of log power, each (frames, BIN_COUNT)
        self.seconds = 0.0  # of speech, without the pauses
        self._frame_count = 0
        self._bandwidth_counts = np.zeros(len(BANDWIDTH_MASKS), np.int64)
        self._levels: list[float] = []  # each recording's, once per frame of its speech

    def _analyze_samples(
        self, front_end: FrontEnd, samples: Samples
    ) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """The log powers and mean powers of the frames that `samples` completes, without digital silence."""
        capacity = len(samples) * FRAMES_PER_SECOND // front_end.sample_rate + 2
        log_powers = np.empty((capacity, BIN_COUNT), np.float32)
        powers = np.zeros(capacity)
        bandwidths = np.zeros(capacity, np.int64)
        self._frame_count += analyze_block(front_end, samples, log_powers, powers, bandwidths)
        if self._frame_count > MAX_ENROLLMENT_HOURS * 3600 * FRAMES_PER_SECOND:
            raise RtsepError(f"That is over {MAX_ENROLLMENT_HOURS} hours of audio. Enrol from a part of it.")
        has_signal = powers > 0
        self._bandwidth_counts += np.bincount(bandwidths[has_signal], minlength=len(BANDWIDTH_MASKS))
        return log_powers[has_signal], powers[has_signal]

    def add(self, blocks: Iterable[Samples], sample_rate: int) -> None:
        """Add one recording. The result does not depend on its block sizes."""
        front_end = FrontEnd(sample_rate)
        run_frames = RUN_SECONDS * FRAMES_PER_SECOND
        pending = [np.empty((0, BIN_COUNT), np.float32)]
        powers = [np.zeros(0)]
        for block in blocks:
            for offset in range(0, len(block), sample_rate):
                log_power, power = self._analyze_samples(front_end, block[offset : offset + sample_rate])
                pending.append(log_power)
                powers.append(power)
                if sum(map(len, pending)) >= run_frames:
                    run, remainder = np.split(np.concatenate(pending), [run_frames])
                    self.runs.append(run)
                    pending = [remainder]
        if len(run := np.concatenate(pending)):
            self.runs.append(run)
        if len(power := np.concatenate(powers)):
            noise_floor, peak = np.percentile(power, (5, 99))
            speech = power[power > max(2 * noise_floor, peak / 1000)].clip(max=4 * peak)
            self.seconds += len(speech) / FRAMES_PER_SECOND
            self._levels += [float(speech @ speech / speech.sum())] * len(speech) if len(speech) else []

    def _embed_runs(self) -> NDArray[np.float32]:
        """The sum of the speech frames' embeddings, extrapolated from at most MAX_EMBEDDED_RUNS validated runs."""
        runs = self.runs[:: -(-len(self.runs) // MAX_EMBEDDED_RUNS)]
        embeddings = np.concatenate([embed_speech_frames(run) for run in runs])
        validate_single_talker(embeddings)
        return embeddings.sum(0) * np.float32(sum(map(len, self.runs)) / sum(map(len, runs)))

    def fit_voice(
        self,
        model: SpeakerModel,
        components: int = COMPONENT_COUNT,
        extend: Voice | None = None,
        progress: Progress = iter,
    ) -> Voice:
        """A new voice, or the voice `extend` with this speech added."""
        if not (isinstance(components, numbers.Integral) and 1 <= components <= MAX_COMPONENTS):
            raise RtsepError(f"A voice has 1 to {MAX_COMPONENTS} components, not {components!r}.")
        min_seconds = max(MIN_SPEECH_SECONDS, components * MIN_FRAMES_PER_COMPONENT / FRAMES_PER_SECOND)
        if self.seconds < min_seconds:
            raise RtsepError(
                f"Found {self.seconds:.1f} s of speech, too little to enrol. "
                f"Record that speaker alone for at least {max(10, 2 * min_seconds):.0f} s."
            )
        embedding_sum = self._embed_runs()
        median_bandwidth = np.searchsorted(self._bandwidth_counts.cumsum(), self._bandwidth_counts.sum() / 2)
        frames = FrameSet(self.runs, BANDWIDTH_MASKS[median_bandwidth])
        _logger.debug("Fitting %.1f s of speech on %d bins", self.seconds, frames.bin_mask.sum())
        weight = 1.0
        if extend is not None:
            weight = min(max(extend.counts.sum() / (2 * self._frame_count), 1.0), MAX_EXTENSION_WEIGHT)
            voice = adapt_voice(extend, frames, progress, weight)
        elif components == COMPONENT_COUNT:
            voice = adapt_voice(load_background_voice(), frames, progress)
        else:
            voice = fit_voice(components, frames, progress)
        embedding = extend_embedding(extend, weight * embedding_sum)
        pretrained_embeddings = extend.pretrained_embeddings if extend else []
        if model.is_pretrained:
            pretrained_embeddings = model.extend_embeddings(extend, weight * embed_speech(model, self.runs))
        level = float(np.median(self._levels))
        return replace(voice, level=level, embedding=embedding, pretrained_embeddings=pretrained_embeddings)


def enroll(
    audio: ArrayLike,
    sample_rate: int,
    components: int = COMPONENT_COUNT,
    *,
    extend: Voice | None = None,
    speaker_model: SpeakerModelLike = None,
) -> Voice:
    """Learn the voice in `audio`, of shape (samples,) or (samples, channels): one talker, for 10 s or more.

    At 64 components this adapts the bundled `anyone`; any other count runs full EM and needs minutes of speech.
    With `extend`, the result is that voice with the new speech added. speaker_model: as for `Separator`.
    """
    model = resolve_speaker_model(speaker_model)
    enrollment = EnrollmentAudio()
    enrollment.add([downmix_to_mono(audio)], validate_sample_rate(sample_rate))
    return enrollment.fit_voice(model, components, extend)
