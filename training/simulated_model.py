"""A stand-in for the pretrained speaker model, so that the gate learns its errors without seeing its output.

Each source of a conversation has a direction. A window's embedding is the sum over its segments of the directions that
sound in it, plus noise. The constants give the means and spreads of CAM++'s cosines on the training conversations.
"""

from dataclasses import replace

import numpy as np

from rtsep.constants import ENCODER_ID_BYTES
from rtsep.native.structs import Floats
from rtsep.speaker.embedding import normalize_embedding
from rtsep.speaker.models import SpeakerModel, Window
from rtsep.tracker.segments import QUEUE_LENGTH, SEGMENT_FRAMES, SegmentQueue
from rtsep.voices.voice import Embedding, Voice
from training.data.conversations import Conversation
from training.tracked_streams import compute_hop_powers

SIZE = 80  # the real embeddings vary in about this many dimensions
COMMON_WEIGHT = 0.1  # of a direction that all embeddings share
SEGMENT_GAIN = 0.38  # of a talker's direction, against one segment's noise
DOMINANCE_EXPONENT = 0.8  # of a source's share of the power


class SimulatedModel(SpeakerModel):
    name = "simulated"
    model_id = f"{SIZE} {COMMON_WEIGHT}".encode().ljust(ENCODER_ID_BYTES)  # the cohort's cache depends on these
    size = SIZE
    is_pretrained = True

    def __init__(self, seed: int) -> None:
        self.queue: SegmentQueue | None = None  # the stream's. Until it is set, each window is another person's
        self._random = np.random.default_rng(seed)
        self._parts: dict[int, Floats] = {}  # by the index of the stream's segment

    def _draw_direction(self) -> Floats:
        direction = self._random.standard_normal(SIZE).astype(np.float32) / SIZE**0.5
        direction[0] += COMMON_WEIGHT
        return normalize_embedding(direction)

    def _draw_near(self, direction: Floats, mean_cosine: float, deviation: float) -> Floats:
        cosine = float(np.clip(self._random.normal(mean_cosine, deviation), 0, 0.95))
        return normalize_embedding(cosine * direction + (1 - cosine**2) ** 0.5 * self._draw_direction())

    def start_conversation(self, conversation: Conversation, voices: list[Voice]) -> list[Voice]:
        """Returns the voices, the target's and then the colleague's, with this model's embeddings."""
        self._parts.clear()
        tags = conversation.tags
        target = self._draw_direction()
        shared_cosine = 0.14 + 0.15 * ("telephone" in tags) + 0.06 * ("one-room" in tags)
        colleagues = [self._draw_near(target, shared_cosine, 0.13) for _ in range(2)]
        changed = self._draw_near(target, 0.5 if "whisper" in tags else 0.8, 0.08)
        gains = SEGMENT_GAIN * (1.15 if "dry" in tags else 0.9) * np.exp(self._random.normal(0, 0.25, (5, 1)))
        self._directions = (gains * [target, *colleagues, changed, self._draw_direction()]).astype(np.float32)
        self._hop_powers = compute_hop_powers(conversation.sources)
        cosine = 0.83 - 0.08 * ("new-room" in tags) - 0.16 * ("other-band" in tags)
        return [
            replace(voice, pretrained_embeddings=[Embedding(self.model_id, self._draw_near(direction, cosine, 0.12))])
            for voice, direction in zip(voices, (target, colleagues[0]), strict=False)
        ]

    def embed_window(self, window: Window) -> Floats:
        if not self.queue:
            return self._draw_direction()
        count = self.queue.processed_count
        indices = range(count + 1 - len(window.log_powers) // SEGMENT_FRAMES, count + 1)
        for index in indices:
            if index not in self._parts:
                end = self.queue.segments[index % QUEUE_LENGTH].end_frame
                powers = self._hop_powers[:, max(end - SEGMENT_FRAMES - 2, 0) : end].sum(1) + 1e-20
                shares = (powers / powers.sum()) ** DOMINANCE_EXPONENT
                self._parts[index] = shares @ self._directions + self._draw_direction()
        return normalize_embedding(np.sum([self._parts[index] for index in indices], 0))
