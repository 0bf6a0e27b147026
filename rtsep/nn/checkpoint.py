"""Checkpoint files: float16 arrays in an .npz archive, under the training model's parameter names."""

import hashlib
import io
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rtsep.constants import PRESETS_DIRECTORY
from rtsep.errors import RtsepError

FORMAT_VERSION = 2
VERSION_KEY = "format_version"


class Checkpoint:
    """Kernels do not check bounds, so each array is checked against its expected shape as it is read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = path.read_bytes()
        self.digest = hashlib.sha256(data).digest()
        try:
            self.arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(data)))
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise RtsepError(f"{path} is not a readable .npz checkpoint: {error}.") from error
        version = np.asarray(self.arrays.pop(VERSION_KEY, 1)).tolist()
        if version != FORMAT_VERSION:
            raise RtsepError(f"{path} has checkpoint format {version}; expected format {FORMAT_VERSION}.")

    def get_array(self, name: str, *shape: int) -> NDArray[np.float32]:
        if name not in self.arrays:
            raise RtsepError(f"{self.path} has no array {name}. It is a checkpoint of another model.")
        array = self.arrays[name]
        if array.shape != shape:
            raise RtsepError(f"{self.path}: {name} has shape {array.shape}; expected {shape}.")
        if array.dtype.kind != "f" or not np.isfinite(array := array.astype(np.float32)).all():
            raise RtsepError(f"{self.path}: {name} must hold finite floating-point numbers.")
        return array

    def get_linear(
        self, name: str, input_size: int, output_size: int
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """A linear layer's weight (output_size, input_size) and bias (output_size,)."""
        return self.get_array(f"{name}.weight", output_size, input_size), self.get_array(f"{name}.bias", output_size)


def open_checkpoint(file_name: str, variable_name: str) -> Checkpoint:
    """The shipped checkpoint, or that of the training run that the environment variable names."""
    return Checkpoint(Path(os.environ.get(variable_name, PRESETS_DIRECTORY / file_name)))
