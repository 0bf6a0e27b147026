"""Average the checkpoints of runs that continued from the same weights. The mean varies less on single voices."""

import argparse
from pathlib import Path

import numpy as np

from rtsep.nn.checkpoint import Checkpoint
from training.checkpoints import write_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the .npz checkpoint to write")
    parser.add_argument("inputs", type=Path, nargs="+")
    arguments = parser.parse_args()
    runs = [Checkpoint(path).arrays for path in arguments.inputs]
    write_checkpoint(arguments.output, {name: np.mean([run[name] for run in runs], 0, float) for name in runs[0]})


if __name__ == "__main__":
    main()
