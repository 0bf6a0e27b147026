"""`rtsep eval`."""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from rtsep.atomic import replace_atomically
from rtsep.cli.shared import check_plot, locate_voice_files, prepare_kernels
from rtsep.constants import COMPONENT_COUNT, METHODS
from rtsep.errors import RtsepError
from rtsep.evaluation.comparison import Comparison, Experiment, Scores, compare_methods, enroll_from_first_halves
from rtsep.files.outputs import OutputValidator
from rtsep.io.reading import read_recording
from rtsep.io.streams import STANDARD_STREAM
from rtsep.io.writing import open_writer
from rtsep.voices.store import load_voice, locate_voice

PLOT_SECONDS = 10
_COLUMNS = {
    "snr_db": ("SNR dB", ".1f"),
    "si_sdr_db": ("SI-SDR dB", ".1f"),
    "stoi": ("STOI", ".3f"),
    "dropouts": ("dropouts", "d"),
}


def _list_audio_paths(directory: Path, ratio_db: float, paper: bool) -> list[Path]:
    """The mixture, then the target and the other talker: clean, and from each method."""
    sources = ("clean", *(METHODS[1:] if paper else METHODS))
    names = ("mixture", *(f"{source}-{talker}" for source in sources for talker in ("target", "other")))
    return [directory / f"ratio{ratio_db:+g}dB" / f"{name}.wav" for name in names]


def _save_audio(comparison: Comparison, paths: list[Path], rate: int, overwrite: bool) -> None:
    """As floats, since the mixture may exceed full scale."""
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    pairs = (comparison.references, *comparison.outputs.values())
    for path, samples in zip(paths, (comparison.mixture, *(signal for pair in pairs for signal in pair)), strict=True):
        with open_writer(path, rate, "float32", overwrite=overwrite) as write:
            write(samples)


def _save_plot(comparison: Comparison, path: Path, rate: int, overwrite: bool) -> None:
    from rtsep.evaluation.plots import draw_comparison

    estimates = {"mixture": comparison.mixture} | {name: pair[0] for name, pair in comparison.outputs.items()}
    signals = {f"{name}: {comparison.scores[name]['si_sdr_db']:.1f} dB SI-SDR": x for name, x in estimates.items()}
    signals["the target alone"] = comparison.references[0]
    excerpts = {title: samples[: PLOT_SECONDS * rate] for title, samples in signals.items()}
    with replace_atomically(path, overwrite=overwrite) as partial_path:
        draw_comparison(excerpts, rate, partial_path, path.suffix)


def _print_table(scores: dict[str, Scores], ratio_db: float) -> None:
    titles = "".join(f"  {title:>6}" for title, _ in _COLUMNS.values())
    print(f"{f'ratio {ratio_db:+g} dB':14}  {'target':{len(titles)}}  other")
    print(f"{'':14}{titles}  {titles}  real-time factor")
    for name, row in scores.items():
        target_cells, other_cells = (
            "".join(f"  {row[prefix + key]:{max(len(title), 6)}{spec}}" for key, (title, spec) in _COLUMNS.items())
            for prefix in ("", "other_")
        )
        print(f"{name:14}{target_cells}  {other_cells}{row['real_time_factor'] or '':>18}".rstrip())


def run(args: argparse.Namespace) -> None:
    check_plot(args.plot)
    if args.components and args.target:
        raise RtsepError("--components is for the voices that eval enrols. With --target, give it to `rtsep enroll`.")
    if args.save == STANDARD_STREAM or (args.save and args.save.exists() and not args.save.is_dir()):
        raise RtsepError(f"--save writes several files, and {args.save} is not a directory. Give a directory.")
    ratios_db = list(dict.fromkeys(args.ratio or [0.0]))
    audio_paths = {ratio_db: _list_audio_paths(args.save, ratio_db, args.paper) for ratio_db in ratios_db if args.save}
    target_path = locate_voice(args.target) if args.target else None
    other_paths = locate_voice_files(args.other).values()
    validator = OutputValidator(
        filter(None, (args.target_audio, args.other_audio, target_path, *other_paths)), args.force
    )
    for path in (args.plot, *(path for paths in audio_paths.values() for path in paths)):
        validator.claim(path)
    prepare_kernels()
    target, rate = read_recording(args.target_audio, args.track)
    interferer, interferer_rate = read_recording(args.other_audio, args.track)
    interferer = resample_poly(interferer, rate, interferer_rate).astype(np.float32)
    other_voices = [load_voice(path) for path in other_paths]
    if target_path:
        experiment = Experiment(target, interferer, rate, load_voice(target_path), other_voices)
    else:
        experiment = enroll_from_first_halves(
            target, interferer, rate, args.components or COMPONENT_COUNT, other_voices
        )
    for index, ratio_db in enumerate(ratios_db):
        comparison = compare_methods(experiment, ratio_db, args.top_n, args.paper)
        if args.plot and index == 0:
            _save_plot(comparison, args.plot, rate, args.force)
        if args.save:
            _save_audio(comparison, audio_paths[ratio_db], rate, args.force)
        if args.json:
            print(json.dumps(comparison.scores), flush=True)
        else:
            print(end="\n" if index else "")
            _print_table(comparison.scores, ratio_db)
