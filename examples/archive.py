"""Separate an archive on a Dask cluster: `python examples/archive.py NAME INPUT_DIRECTORY OUTPUT_DIRECTORY`.

Dask runs a killed worker's files again. An output gets its name only when it is complete, so a second run skips it.
"""

import sys
from pathlib import Path

import soundfile
from distributed import Client, LocalCluster

import rtsep


def separate_file(voice: rtsep.Voice, source: Path, destination: Path) -> None:
    if destination.exists():
        return
    audio, sample_rate = soundfile.read(source, dtype="float32")
    partial_path = destination.with_name(f".{destination.name}.part")
    soundfile.write(partial_path, rtsep.separate(audio, sample_rate, voice), sample_rate, format="WAV")
    partial_path.replace(destination)


if __name__ == "__main__":
    voice = rtsep.load_voice(sys.argv[1])
    input_paths = sorted(Path(sys.argv[2]).glob("*.wav", case_sensitive=False))
    output_directory = Path(sys.argv[3])
    output_directory.mkdir(exist_ok=True)
    with LocalCluster(threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        client.gather([client.submit(separate_file, voice, path, output_directory / path.name) for path in input_paths])
