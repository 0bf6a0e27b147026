"""Write the checkpoint files that `rtsep.nn.checkpoint` reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsep.atomic import replace_atomically
from rtsep.nn.checkpoint import FORMAT_VERSION, VERSION_KEY


def write_checkpoint(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Replace `path` atomically, so that an interrupted run leaves its last complete checkpoint."""
    contents: dict[str, Any] = {name: array.astype(np.float16) for name, array in arrays.items()}
    contents[VERSION_KEY] = FORMAT_VERSION
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.savez(file, **contents)
