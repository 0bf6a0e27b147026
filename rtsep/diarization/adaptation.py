"""Adapt known voices to a chunk of a recording, and learn those of its unknown talkers, from a first separation."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from rtsep.diarization.clustering import cluster_windows
from rtsep.diarization.similarity import score_matches, whiten_embeddings
from rtsep.diarization.windows import embed_steps, mask_windows
from rtsep.enrolment import enroll
from rtsep.errors import RtsepError
from rtsep.multitrack.steps import StepGrid, analyze_steps
from rtsep.samples import Samples
from rtsep.speaker.model_files import BUNDLED
from rtsep.speaker.models import SpeakerModel
from rtsep.voices.voice import Voice

MAX_UNKNOWN_TALKERS = 2  # each costs a run of the engine
MAX_SCORE_DEFICIT = 1.5  # a speaker this far under a voice's best match is someone else


def _learn_voice(parts: list[Samples], sample_rate: int, voice: Voice | None) -> Voice | None:
    """`voice` extended with `parts`, or a new voice. None if they are too short, or are not one person's speech."""
    with suppress(RtsepError):
        return enroll(np.concatenate(parts), sample_rate, extend=voice, speaker_model=BUNDLED) if parts else None
    return None


def adapt_voices(
    voices: Sequence[Voice], sources: Sequence[Samples], sample_rate: int, model: SpeakerModel
) -> list[Voice]:
    """The adapted `voices`, and then the unknown talkers'. sources: each voice's estimate, and last the residual.

    The speakers are found in all the sources together. One from a voice's estimate is that voice's unless they are
    someone else, and one from another source only if they match it.
    """
    grids = {index: StepGrid(len(source), sample_rate) for index, source in enumerate(sources) if len(source)}
    parts = [embed_steps(analyze_steps(sources[index], grid), slice(None), model) for index, grid in grids.items()]
    if not any(map(len, parts)):
        return list(voices)
    windows = np.concatenate(parts)
    source_indices = np.repeat(list(grids), list(map(len, parts)))
    embeddings = whiten_embeddings(windows["embedding"], windows["is_narrowband"], model)
    labels = (embeddings @ cluster_windows(embeddings, windows["seconds"], None).T).argmax(1)
    # A speaker is learnt from their main source only: the others may hold them mixed with someone else.
    main_indices = {label: int(np.bincount(source_indices[labels == label]).argmax()) for label in np.unique(labels)}
    groups = [windows[(labels == label) & (source_indices == index)] for label, index in main_indices.items()]
    scores = np.array([score_matches(groups, voice, model) for voice in voices]).T
    margins = scores - (np.array(list(main_indices.values()))[:, None] != np.arange(len(voices)))
    margins[scores < scores.max(0) - MAX_SCORE_DEFICIT] = -1
    known_speech: list[list[Samples]] = [[] for _ in voices]
    unknown_speech: list[Samples] = []
    for group, index, row in zip(groups, main_indices.values(), margins, strict=True):
        others = windows[source_indices == index]
        others = others[~np.isin(others["start"], group["start"])]
        speech = sources[index][grids[index].expand_mask(~mask_windows(others, grids[index].count))]
        (known_speech[row.argmax()] if row.max() >= 0 else unknown_speech).append(speech)
    adapted = [_learn_voice(own, sample_rate, voice) or voice for own, voice in zip(known_speech, voices, strict=True)]
    unknown = (_learn_voice([speech], sample_rate, None) for speech in unknown_speech[:MAX_UNKNOWN_TALKERS])
    return [*adapted, *filter(None, unknown)]
