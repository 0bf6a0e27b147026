"""Estimate each speaker in a chunk, by running the engine forwards and backwards in time."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Event

import numpy as np
from scipy.ndimage import minimum_filter1d

from rtsep.config import Config, resolve_other_voices
from rtsep.constants import MAX_OTHERS
from rtsep.engine import Engine, process
from rtsep.offline.tracks.steps import Mask, StepGrid
from rtsep.samples import Samples
from rtsep.voices.voice import Voice

REVERSED_WEIGHT = 0.6  # in the mean: the networks are trained on speech that runs forwards


def run_engine(config: Config, sample_rate: int, samples: Samples) -> Samples:
    """A new engine's output for a whole recording, lined up with it."""
    engine = Engine(config, sample_rate)
    padded = np.pad(samples, (0, engine.latency_samples), constant_values=np.nan)  # silence at the stream's DC offset
    output = np.empty_like(padded)
    process(engine, padded, output)
    return output[engine.latency_samples :]


class SpeakerEstimates:
    """For each voice, the mean of the engine's runs over a mixture. The two directions make different errors."""

    def __init__(
        self,
        mixture: Samples,
        grid: StepGrid,
        voices: Sequence[Voice],
        config: Config,
        stop_event: Event,
    ) -> None:
        self._mixture = mixture
        self._grid = grid
        self._voices = list(voices)
        self._config = config
        self._stop_event = stop_event
        self._sums = np.zeros((len(voices), len(mixture)), np.float32)
        self._run_counts = np.zeros((len(voices), grid.count))

    def add_outputs(self, outputs: Samples) -> None:
        """Count outputs (count, samples) as a forward run of each of the first voices."""
        self._sums[: len(outputs)] += outputs
        self._run_counts[: len(outputs)] += 1

    def add_runs(self, is_included: Mask, is_reversed: bool, uses_tracker: bool = False) -> None:
        """Run each voice over its steps in is_included (voices, steps), joined. The output fades at every join.

        uses_tracker: False gives the refiner's output. Until its tracker has heard both talkers, the gate passes both.
        A lone voice always uses the tracker: no other track competes for an unknown talker's speech.
        """
        uses_tracker |= len(self._voices) == 1
        run_config = replace(self._config, expects_unknown_talkers=False, uses_tracker=uses_tracker)
        grid = self._grid
        order = slice(None, None, -1 if is_reversed else 1)
        for index in np.flatnonzero(is_included.any(1)):
            if self._stop_event.is_set():
                raise CancelledError
            others = resolve_other_voices([*self._voices[:index], *self._voices[index + 1 :]][:MAX_OTHERS])
            config = replace(run_config, target=self._voices[index], others=others)
            included = grid.expand_mask(is_included[index])
            output = run_engine(config, grid.sample_rate, self._mixture[included][order])[order]
            weights = minimum_filter1d(is_included[index], 3) * (REVERSED_WEIGHT if is_reversed else 1.0)
            self._sums[index, included] += output * grid.interpolate(weights)[included]
            self._run_counts[index] += weights

    def add_both_directions(self, is_included: Mask) -> None:
        for is_reversed in (False, True):
            self.add_runs(is_included, is_reversed)

    def compute_means(self) -> Samples:
        """(voices, samples), with zeros where a voice has had no run."""
        means = self._sums.copy()
        for mean, run_counts in zip(means, self._run_counts, strict=True):
            mean /= self._grid.interpolate(run_counts).clip(1)
        return means
