"""Process a stream of blocks in overlapping chunks, so that memory does not grow with its length."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rtsep.samples import Samples


class Chunk(NamedTuple):
    samples: Samples  # (..., samples): the core, with a margin on each side where the stream has one
    offset: int  # of samples[..., 0] in the stream
    core: slice  # into the last axis of `samples`. Consecutive cores tile the stream


def split_into_chunks(blocks: Iterable[Samples], core_samples: int, margin_samples: int) -> Iterator[Chunk]:
    """Chunks that do not depend on the block sizes. The last core takes a remainder of under half a core as well."""
    pending: list[Samples] = []
    pending_samples = 0
    offset = 0
    core_start = 0
    for block in blocks:
        pending.append(block)
        pending_samples += block.shape[-1]
        while pending_samples >= core_start + core_samples + max(margin_samples, core_samples // 2):
            samples = np.concatenate(pending, -1) if len(pending) > 1 else pending[0]
            core_stop = core_start + core_samples
            yield Chunk(samples[..., : core_stop + margin_samples], offset, slice(core_start, core_stop))
            core_start = min(margin_samples, core_stop)
            pending = [samples[..., core_stop - core_start :]]
            pending_samples = pending[0].shape[-1]
            offset += core_stop - core_start
    if pending_samples > core_start:
        yield Chunk(np.concatenate(pending, -1), offset, slice(core_start, pending_samples))


def crossfade_chunks(chunks: Iterable[Chunk], fade_samples: int) -> Iterator[Samples]:
    """The cores. Each fades in from the previous chunk's margin, which must hold fade_samples or more."""
    tail = None
    ramp = np.linspace(1, 0, fade_samples, dtype=np.float32)
    for chunk in chunks:
        core = chunk.samples[..., chunk.core]
        if tail is not None:
            core[..., :fade_samples] += ramp * (tail - core[..., :fade_samples])
        tail = chunk.samples[..., chunk.core.stop :][..., :fade_samples].copy()
        yield core
