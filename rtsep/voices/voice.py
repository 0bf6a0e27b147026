"""A voice, and the file that holds it. `docs/voice-format.md` describes the bytes."""

import math
import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsep.atomic import replace_atomically
from rtsep.constants import BIN_COUNT, ENCODER_ID_BYTES, MAX_COMPONENTS, MAX_EMBEDDING_SIZE, MAX_SPEAKER_MODELS
from rtsep.errors import RtsepError

MAGIC = b"RTSEPVOX"
FORMAT_VERSION = 3
_HEADER = struct.Struct("<8sIIId")  # magic, version, components, has transitions, level
_EMBEDDING_HEADER = struct.Struct(f"<I{ENCODER_ID_BYTES}s")  # from format 2: size (0 for none), encoder_id
_COUNT = struct.Struct("<I")  # from format 3: of the pretrained models' embeddings
_CHECKSUM = struct.Struct("<I")

TRANSITION_RELEVANCE_FRAMES = 3.0  # a component that was seen for few frames is followed by the plain weights


def _get_array_shapes(components: int) -> dict[str, tuple[int, ...]]:
    """A voice's arrays, in the file's order."""
    k = components
    return {
        "weights": (k,),
        "means": (k, BIN_COUNT),
        "variances": (k, BIN_COUNT),
        "counts": (k,),
        "transitions": (k, k),
    }


@dataclass(eq=False, repr=False)
class Embedding:
    """The sum of a speaker encoder's frame embeddings over the enrolment's speech, and that encoder's identifier."""

    encoder_id: bytes
    frame_sum: NDArray[Any]

    def __post_init__(self) -> None:
        frame_sum = np.asarray(self.frame_sum)
        if frame_sum.ndim != 1 or not 1 <= len(frame_sum) <= MAX_EMBEDDING_SIZE or not (abs(frame_sum) <= 1e12).all():
            raise RtsepError(f"An embedding's frame_sum must be a vector of 1 to {MAX_EMBEDDING_SIZE} finite numbers.")
        self.frame_sum = frame_sum.astype(np.float32)


@dataclass(eq=False, repr=False)
class Voice:
    """A mixture of K diagonal Gaussians over one talker's log power spectrum, relative to their speech level.

    weights: (K,). means, variances: (K, 257). The arrays are copied, as float32.
    level: the power of the enrolment's speech, or 0 if unknown.
    counts: (K,) enrolment frames behind each component.
    transitions: (K, K) enrolment frames that went from one component to another, or None.
    embedding: the bundled speaker encoder's description of the talker, or None.
    pretrained_embeddings: that of each pretrained speaker model, oldest first.
    """

    weights: NDArray[Any]
    means: NDArray[Any]
    variances: NDArray[Any]
    level: float = 0.0
    counts: NDArray[Any] = None  # type: ignore[assignment]
    transitions: NDArray[Any] | None = None
    embedding: Embedding | None = None
    pretrained_embeddings: list[Embedding] = field(default_factory=list)

    def __post_init__(self) -> None:
        components = np.size(self.weights)
        if not 1 <= components <= MAX_COMPONENTS:
            raise RtsepError(f"A voice has 1 to {MAX_COMPONENTS} components, not {components}.")
        if len(self.pretrained_embeddings) > MAX_SPEAKER_MODELS:
            raise RtsepError(f"A voice holds the embeddings of at most {MAX_SPEAKER_MODELS} pretrained speaker models.")
        if self.counts is None:
            self.counts = np.zeros(components)
        for name, shape in _get_array_shapes(components).items():
            if name == "transitions" and self.transitions is None:
                continue
            values = np.asarray(getattr(self, name))
            low, high = {"means": (-1e3, 1e3), "variances": (1e-6, 1e6)}.get(name, (0, 1e12))
            if values.shape != shape:
                raise RtsepError(f"A voice's {name} must have shape {shape}, not {values.shape}.")
            if not (values.min() >= low and values.max() <= high):
                raise RtsepError(f"A voice's {name} must be finite and lie between {low:g} and {high:g}.")
            setattr(self, name, values.astype(np.float32))
        if not (self.weights.any() and (self.level == 0 or 1e-60 < self.level < 1e60)):
            raise RtsepError("A voice needs some weight above 0, and a level that is 0 or a finite power.")
        if abs(self.weights.sum() - 1) > 1e-4:
            self.weights /= self.weights.sum()

    def __repr__(self) -> str:
        return f"<Voice of {len(self.weights)} components>"

    def compute_transition_probabilities(self) -> NDArray[Any]:
        """(K, K): row i is the distribution of the component that follows component i."""
        smoothed = (0 if self.transitions is None else self.transitions) + TRANSITION_RELEVANCE_FRAMES * self.weights
        return smoothed / smoothed.sum(-1, keepdims=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the voice atomically, readable by its owner alone."""
        components = len(self.weights)
        arrays = [getattr(self, name) for name in _get_array_shapes(components)]
        data = _HEADER.pack(MAGIC, FORMAT_VERSION, components, self.transitions is not None, self.level)
        data += _COUNT.pack(len(self.pretrained_embeddings))
        for embedding in (self.embedding, *self.pretrained_embeddings):
            size, encoder_id = (len(embedding.frame_sum), embedding.encoder_id) if embedding else (0, b"")
            data += _EMBEDDING_HEADER.pack(size, encoder_id)
            arrays.append(embedding and embedding.frame_sum)
        data += b"".join(array.astype("<f4").tobytes() for array in arrays if array is not None)
        with replace_atomically(Path(path), mode=0o600) as partial, partial.open("wb") as file:
            file.write(data + _CHECKSUM.pack(zlib.crc32(data)))
            file.flush()
            os.fsync(file.fileno())


def read_voice(path: Path) -> Voice:
    """Read a voice of any format up to FORMAT_VERSION. Sizes are checked before anything is allocated."""
    damage_error = RtsepError(f"{path} is damaged. Restore it from a copy, or enrol that voice again.")
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if not header.startswith(MAGIC):
            raise RtsepError(f"{path} is not a voice file, or is damaged. Make one with `rtsep enroll`.")
        if len(header) < _HEADER.size:
            raise damage_error
        _, version, components, has_transitions, level = _HEADER.unpack(header)
        if version > FORMAT_VERSION:
            raise RtsepError(f"{path} was saved by a newer rtsep (voice format {version}). Upgrade rtsep to use it.")
        if version >= 3:
            header += file.read(_COUNT.size)
        (pretrained_count,) = _COUNT.unpack(header[_HEADER.size :].ljust(_COUNT.size, b"\0"))
        if components > MAX_COMPONENTS or pretrained_count > MAX_SPEAKER_MODELS:
            raise damage_error
        table_size = _EMBEDDING_HEADER.size * (1 + pretrained_count)
        table = file.read(table_size) if version >= 2 else b""
        embedding_sizes, encoder_ids = zip(*_EMBEDDING_HEADER.iter_unpack(table.ljust(table_size, b"\0")), strict=True)
        if max(embedding_sizes) > MAX_EMBEDDING_SIZE:
            raise damage_error
        shapes = {
            name: s for name, s in _get_array_shapes(components).items() if has_transitions or name != "transitions"
        }
        sizes = [*map(math.prod, shapes.values()), *embedding_sizes]
        body = file.read(4 * sum(sizes))
        checksum = file.read(_CHECKSUM.size + 1)
    if checksum != _CHECKSUM.pack(zlib.crc32(header + table + body)):
        raise damage_error
    parts = np.split(np.frombuffer(body, "<f4"), np.cumsum(sizes)[:-1])
    frame_sum, *pretrained_sums = parts[len(shapes) :]
    try:
        return Voice(
            level=level,
            embedding=Embedding(encoder_ids[0], frame_sum) if len(frame_sum) else None,
            pretrained_embeddings=list(map(Embedding, encoder_ids[1:], pretrained_sums, strict=True)),
            **{name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=False)},
        )
    except RtsepError as error:
        raise damage_error from error
