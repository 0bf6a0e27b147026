"""Separate a recording into one track per voice, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from rtsep.config import Config, resolve_other_voices
from rtsep.constants import STEPS_PER_SECOND
from rtsep.offline.tracks.activity import (
    Array,
    compute_activity,
    compute_audibility,
    compute_solo_probabilities,
    detect_speech,
    estimate_noise_power,
)
from rtsep.offline.tracks.allocation import allocate_bins
from rtsep.offline.tracks.chunks import Chunk, crossfade_chunks, split_into_chunks
from rtsep.offline.tracks.estimates import SpeakerEstimates, run_engine
from rtsep.offline.tracks.identity import RecordingIdentity, score_embeddings
from rtsep.offline.tracks.spectra import filter_blocks
from rtsep.offline.tracks.steps import Mask, StepFeatures, StepGrid, analyze_steps
from rtsep.samples import Samples
from rtsep.speaker.models import load_speaker_model
from rtsep.voices.voice import Voice

CHUNK_SECONDS = 40
MARGIN_SECONDS = 2  # the engine settles in it
FADE_SECONDS = 0.1

MIN_SOLO_PROBABILITY = 0.05  # above which a speaker is estimated in a step
CONTEXT_STEPS = 15  # that are estimated on each side of those steps
MIN_RESIDUAL_SHARE = 0.1  # of the mixture's power, above which the other speakers are estimated there too
MIN_LEARNING_SHARE = 0.1  # of the mixture's power, above which an estimate is learnt from
SHARE_STEPS = 13  # over which those two shares are measured

HOLD_STEPS = 2  # a track stays open this long on each side of its speaker's activity
MIN_AUDIBLE_SHARE = 0.03  # of the mixture's power, above which an active speaker counts as audible
MIN_NOISE_RATIO = 0.3  # likewise, to the noise floor
SPEECH_STEPS = 7  # sound further than this from any step of speech is on no track
TURN_STEPS = 2  # and further than this, in no turn

# Takes the voices, the samples of each one's estimate and then of the residual, and their rate. Returns the voices
# adapted to those samples, followed by one for each unknown talker.
type AdaptVoices = Callable[[Sequence[Voice], Sequence[Samples], int], list[Voice]]


def _measure_share(part: Samples, mixture: Samples, grid: StepGrid) -> Array:
    """(steps,): the local ratio of the two powers, which falls to 0 where the mixture is inaudible."""
    part_power, power = (uniform_filter1d(grid.compute_power(x), SHARE_STEPS).clip(0) for x in (part, mixture))
    return compute_audibility(power) * part_power / (power + 1e-30)


def _find_unexplained_steps(mixture: Samples, estimates: Samples, activity: Array, grid: StepGrid) -> Mask:
    residual = mixture.copy()
    for estimate, probabilities in zip(estimates, activity, strict=True):
        residual -= estimate * grid.interpolate(probabilities)
    return _measure_share(residual, mixture, grid) > MIN_RESIDUAL_SHARE


def _dilate[Values: (Array, Mask)](values: Values, step_count: int) -> Values:
    return maximum_filter1d(values, 2 * step_count + 1)


class MultitrackSeparator:
    """Gives each of `voices` a track, in one recording.

    identity: a RecordingIdentity if the voices were learnt from this recording and it has no other speakers. Otherwise
    the function with which each chunk adapts the voices to itself.
    """

    def __init__(
        self,
        config: Config,
        voices: Sequence[Voice],
        sample_rate: int,
        identity: RecordingIdentity | AdaptVoices,
        worker_count: int,
    ) -> None:
        self._streaming_config = replace(config, strength=1.0)
        # Voices that were learnt from the recording need no pretrained model, which would cost more than the engine.
        self._config = replace(self._streaming_config, speaker_model=load_speaker_model(None))
        self._voices = list(voices)
        self._sample_rate = sample_rate
        self._identity = identity
        self._worker_count = worker_count
        self._stop_event = Event()
        self._audible_powers = [np.zeros((len(voices), 0), np.float32)]

    def _estimate_known_voices(
        self, mixture: Samples, grid: StepGrid, features: StepFeatures, adapt: AdaptVoices
    ) -> tuple[list[Voice], Samples]:
        """The voices adapted to the chunk, then its unknown talkers'; and their estimates."""
        # Each voice first runs against `anyone`: against the other voices, it would take any unknown talker.
        configs = (
            replace(self._streaming_config, target=voice, others=resolve_other_voices(())) for voice in self._voices
        )
        streamed = np.vstack([run_engine(config, self._sample_rate, mixture) for config in configs])
        activity = compute_activity(mixture, streamed, score_embeddings(features, self._voices), grid)
        sources = streamed * np.array([grid.interpolate(row) for row in activity], np.float32)
        parts = [*sources, mixture - sources.sum(0)]
        is_audible = np.array([_measure_share(part, mixture, grid) > MIN_LEARNING_SHARE for part in parts])
        speech = [part[grid.expand_mask(mask)] for part, mask in zip(parts, is_audible, strict=True)]
        voices = adapt(self._voices, speech, self._sample_rate)
        estimates = SpeakerEstimates(mixture, grid, voices, self._config, self._stop_event)
        estimates.add_outputs(streamed)
        is_known = np.arange(len(voices))[:, None] < len(streamed)
        estimates.add_runs(is_known.repeat(grid.count, 1), is_reversed=True, uses_tracker=True)
        estimates.add_runs(~is_known & _dilate(is_audible[-1], CONTEXT_STEPS), is_reversed=False)
        return voices, estimates.compute_means()

    def _estimate_where_likely(self, mixture: Samples, grid: StepGrid, scores: Array) -> Samples:
        """The estimates, at a cost that hardly grows with the number of speakers.

        Each speaker runs forwards over their own turns, and backwards too where someone else may be speaking. Where
        that leaves much of the mixture unexplained, everyone else runs as well.
        """
        probabilities = compute_solo_probabilities(scores)
        estimates = SpeakerEstimates(mixture, grid, self._voices, self._config, self._stop_event)
        is_likely = _dilate(probabilities > MIN_SOLO_PROBABILITY, CONTEXT_STEPS)
        estimates.add_runs(is_likely, is_reversed=False)
        is_contested = _find_unexplained_steps(mixture, estimates.compute_means(), probabilities, grid)
        estimates.add_runs(
            is_likely & (_dilate(is_contested, CONTEXT_STEPS) | (is_likely.sum(0) > 1)), is_reversed=True
        )
        means = estimates.compute_means()
        is_unexplained = _find_unexplained_steps(mixture, means, compute_activity(mixture, means, scores, grid), grid)
        estimates.add_both_directions(_dilate(is_unexplained & ~is_likely, CONTEXT_STEPS))
        return estimates.compute_means()

    def _separate_chunk(self, chunk: Chunk) -> tuple[Chunk, Samples]:
        """The chunk with the tracks' rows added, and their audible powers in its core."""
        mixture = np.nan_to_num(chunk.samples[0], nan=0, posinf=0, neginf=0)
        mixture -= mixture.mean()
        grid = StepGrid(len(mixture), self._sample_rate)
        features = analyze_steps(mixture, grid)
        if isinstance(self._identity, RecordingIdentity):
            first_step = chunk.offset // self._sample_rate * STEPS_PER_SECOND
            scores = score_embeddings(features, self._voices) + self._identity.score_steps(features, first_step)
            estimates = self._estimate_where_likely(mixture, grid, scores)
        else:
            voices, estimates = self._estimate_known_voices(mixture, grid, features, self._identity)
            scores = score_embeddings(features, voices)
        activity = compute_activity(mixture, estimates, scores, grid)
        is_speech = detect_speech(features.speech_probabilities)
        for row, probabilities in zip(estimates, activity, strict=True):
            row *= grid.interpolate(_dilate(probabilities, HOLD_STEPS) * _dilate(is_speech, SPEECH_STEPS))
        parts = filter_blocks(
            [np.vstack([mixture, estimates])], self._sample_rate, lambda rows, _: allocate_bins(rows[0], rows[1:])
        )
        tracks = np.hstack([allocated[: len(self._voices)] for _, allocated in parts])
        powers = np.array([grid.compute_power(track) for track in tracks], np.float32)
        mixture_power = grid.compute_power(mixture)
        min_power = np.maximum(
            MIN_AUDIBLE_SHARE * mixture_power, MIN_NOISE_RATIO * estimate_noise_power(mixture, self._sample_rate)
        )
        powers *= (activity[: len(tracks)] > 0.5) & (powers > min_power) & _dilate(is_speech, TURN_STEPS)
        return chunk._replace(samples=np.vstack([chunk.samples, tracks])), powers[:, grid.convert_slice(chunk.core)]

    def separate_blocks(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """Blocks (rows, samples) whose first row is the mixture -> the same stream, with a row for each voice added."""
        chunks = split_into_chunks(blocks, CHUNK_SECONDS * self._sample_rate, MARGIN_SECONDS * self._sample_rate)

        def separate_chunks() -> Iterator[Chunk]:
            pool = ThreadPoolExecutor(self._worker_count)
            try:
                for chunk, powers in pool.map(self._separate_chunk, chunks, buffersize=self._worker_count):
                    self._audible_powers.append(powers)
                    yield chunk
            finally:  # an interrupt or a failed write must not wait for whole chunks
                self._stop_event.set()
                pool.shutdown(wait=False, cancel_futures=True)

        return crossfade_chunks(separate_chunks(), round(FADE_SECONDS * self._sample_rate))

    def get_audible_powers(self) -> Samples:
        """(voices, steps so far): each track's power where its speaker is active, and 0 elsewhere."""
        return np.hstack(self._audible_powers)
