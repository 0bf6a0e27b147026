"""Give each input of a batch its own output path."""

from collections import Counter
from pathlib import Path

from rtsep.errors import RtsepError
from rtsep.io.reading import find_recordings
from rtsep.io.writing import LOSSLESS_SUFFIXES


def plan_batch(arguments: list[Path], output_directory: Path) -> dict[Path, Path]:
    """The input for each output path. Outputs keep their names below the directory given; lossy formats become WAV."""
    inputs_by_name: dict[Path, Path] = {}

    def assign_input(inputs: dict[Path, Path], name: Path, path: Path) -> None:
        other_path = inputs.setdefault(name, path)
        if other_path != path and other_path.resolve() != path.resolve():
            raise RtsepError(
                f"{other_path} and {path} would both be written to the same file in {output_directory}. "
                "Give their common parent directory as the input, or separate them into different directories."
            )

    for argument in arguments:
        for path in find_recordings(argument, output_directory):
            assign_input(inputs_by_name, Path(path.name) if path == argument else path.relative_to(argument), path)
    output_names = {
        name: name if name.suffix.lower() in LOSSLESS_SUFFIXES else name.with_suffix(".wav") for name in inputs_by_name
    }
    name_counts = Counter(output_names.values())
    inputs_by_output: dict[Path, Path] = {}
    for name, output_name in output_names.items():
        if name_counts[output_name] > 1 and output_name != name:
            output_name = Path(f"{name}.wav")
        assign_input(inputs_by_output, output_directory / output_name, inputs_by_name[name])
    return inputs_by_output
