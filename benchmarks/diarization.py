"""Finding speakers, and offline separation."""

import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from scipy.optimize import linear_sum_assignment

import rtsep
from benchmarks.conversations import create_conversation
from benchmarks.corpus import Corpus, format_mean_and_worst, load_speech, print_header, print_row
from rtsep.cli import main
from rtsep.constants import SAMPLE_RATE
from rtsep.offline.speakers.clustering import cluster_windows
from rtsep.offline.speakers.windows import embed_windows

COLLAR_SECONDS = 0.25  # pyannote.metrics centres it on each boundary
CONVERSATION_COUNT = 10
CONVERSATION_SECONDS = 300
TURN_SECONDS = 4
_ERROR_KEYS = ("missed detection", "false alarm", "confusion")


def score_turns(
    reference: Iterable[tuple[float, float, object]], turns: Iterable[tuple[float, float, object]], seconds: float
) -> list[float]:
    """The diarisation error, and its missed, false and confused parts, in % of the reference. Overlap is scored."""
    annotations = Annotation(), Annotation()
    for annotation, spans in zip(annotations, (reference, turns), strict=True):
        for index, (start, end, speaker) in enumerate(spans):
            annotation[Segment(start, end), index] = str(speaker)
    details = DiarizationErrorRate(COLLAR_SECONDS)(*annotations, uem=Timeline([Segment(0, seconds)]), detailed=True)
    errors = [100 * details[key] / details["total"] for key in _ERROR_KEYS]
    return [sum(errors), *errors]


def _draw_speakers(corpus: Corpus, index: int, count: int, rng: np.random.Generator) -> list[Path]:
    """From `dev` and from `field` by turns."""
    directories = sorted((corpus.directory / ("dev", "field")[index % 2]).iterdir())
    return [directories[choice] for choice in rng.permutation(len(directories))[:count]]


def _get_room(corpus: Corpus, index: int) -> list[Path]:
    """Impulse responses from one of two homes. With more speakers than positions, some share one."""
    return sorted(corpus.directory.glob(f"rooms/dev/{('arroyo', 'colonial')[index // 2 % 2]}*")) * 2


def _measure_conversations(corpus: Corpus, has_room: bool) -> None:
    print_header("Voices", "Speakers", "Found", "Error %", "Missed", "False", "Confused")
    rows = []
    for index in range(CONVERSATION_COUNT):
        rng = np.random.default_rng(index)
        speakers = _draw_speakers(corpus, index, 2 + index * 4 // CONVERSATION_COUNT, rng)
        room = _get_room(corpus, index) if has_room else None
        conversation = create_conversation(speakers, CONVERSATION_SECONDS, rng, room)
        turns, voices = rtsep.diarize(conversation.sources.sum(0), SAMPLE_RATE)
        errors = score_turns(conversation.turns, turns, CONVERSATION_SECONDS)
        print_row(speakers[0].parent.name, len(speakers), len(voices), *errors)
        rows.append([len(voices) == len(speakers), *errors])
    print_row("mean", "", f"{sum(row[0] for row in rows)} of {len(rows)} right", *np.mean(rows, 0)[1:])


def measure_dry(corpus: Corpus) -> None:
    """five-minute conversations of 2 to 5 voices with 10% overlap; diarisation error"""
    _measure_conversations(corpus, has_room=False)


def measure_room(corpus: Corpus) -> None:
    """the same conversations, with each speaker at a measured position in one home"""
    _measure_conversations(corpus, has_room=True)


def measure_count(corpus: Corpus) -> None:
    """how many of 48 other conversations, half of them in a room, get each count, by MERGE_SIMILARITY"""
    thresholds = np.arange(0.3, 0.91, 0.04)
    errors = []
    for index in range(48):
        rng = np.random.default_rng(100 + index)
        speakers = _draw_speakers(corpus, index, 2 + index // 2 % 4, rng)
        conversation = create_conversation(
            speakers, CONVERSATION_SECONDS, rng, _get_room(corpus, index) if index >= 24 else None
        )
        embeddings = embed_windows([conversation.sources.sum(0)], SAMPLE_RATE).embeddings
        errors.append([len(cluster_windows(embeddings, None, threshold)) - len(speakers) for threshold in thresholds])
    print_header("MERGE_SIMILARITY", "Too few", "Right", "Too many")
    for threshold, signs in zip(thresholds, np.sign(errors).T, strict=True):
        print_row(threshold, *np.bincount(signs + 1, minlength=3))


def measure_tracks(corpus: Corpus) -> None:
    """three voices, two of one sex, in 4 s turns for 72 s; % of the energy, mean (worst)"""
    half = len(corpus.speakers) // 2
    rows = []
    for index in range(0, len(corpus.speakers), 2):
        same, opposite = corpus.speakers[index + 1], corpus.speakers[(index + half + 2) % len(corpus.speakers)]
        speech = [
            np.concatenate([load_speech(speaker / f"{name}.flac") for name in ("test-1", "test-2", "enrol")])
            for speaker in (corpus.speakers[index], same, opposite)
        ]
        turns = np.stack([samples[: 6 * TURN_SECONDS * SAMPLE_RATE].reshape(6, -1) for samples in speech], 1)
        path = corpus.scratch_directory / f"three-{index}.wav"
        soundfile.write(path, turns.ravel(), SAMPLE_RATE, "FLOAT")
        main(["separate", str(path), "--split", str(path.with_suffix(""))])
        tracks = np.array([soundfile.read(track)[0].reshape(turns.shape) for track in path.with_suffix("").iterdir()])
        energies = np.square(tracks).sum((1, 3)) / np.square(turns).sum()  # (tracks, speakers)
        right = energies[linear_sum_assignment(energies, maximize=True)].sum()
        rows.append([len(tracks) == 3, 100 * (energies.sum() - right), 100 * right])
    counts, wrong, kept = np.transpose(rows)
    print_header("Three tracks", "On a wrong track", "On the right track")
    print_row(
        f"{counts.sum():.0f} of {len(rows)}", f"{wrong.mean():.1f} ({wrong.max():.1f})", format_mean_and_worst(kept)
    )


def measure_meeting(corpus: Corpus) -> None:
    """both excerpts of the real meeting, joined; diarisation error"""
    directory = corpus.directory / "meeting"
    excerpts = [soundfile.read(directory / f"{name}.flac")[0] for name in ("dev00", "dev01")]
    offsets = {"dev00": 0.0, "dev01": len(excerpts[0]) / SAMPLE_RATE}
    rows = [line.split() for line in (directory / "turns.rttm").read_text().splitlines()]
    reference = [(start := offsets[row[1]] + float(row[3]), start + float(row[4]), row[7]) for row in rows]
    samples = np.concatenate(excerpts)
    print_header("speakers", "Found", "Error %", "Missed", "False", "Confused")
    for speaker_count in (2, None):
        turns, voices = rtsep.diarize(samples, SAMPLE_RATE, speaker_count)
        print_row(speaker_count, len(voices), *score_turns(reference, turns, len(samples) / SAMPLE_RATE))


def _measure_split_time(corpus: Corpus, hours: int) -> None:
    rng = np.random.default_rng(0)
    speakers = _draw_speakers(corpus, 0, 3, rng)
    path = corpus.scratch_directory / f"{hours}-hours.wav"
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for _ in range(hours * 3600 // CONVERSATION_SECONDS):
            file.write(create_conversation(speakers, CONVERSATION_SECONDS, rng).sources.sum(0))
    command = [
        sys.executable,
        "-m",
        "rtsep",
        "separate",
        str(path),
        "--split",
        str(path.with_suffix("")),
        "--jobs",
        "2",
    ]
    start_time = time.perf_counter()
    usage = subprocess.run(["time", "-f", "%U %S %M", *command], check=True, capture_output=True, text=True).stderr
    user_seconds, system_seconds, peak_kib = map(float, usage.split()[-3:])
    print_header("Tracks", "Seconds", "CPU seconds", "Peak MiB")
    track_count = len(list(path.with_suffix("").iterdir()))
    print_row(track_count, time.perf_counter() - start_time, user_seconds + system_seconds, peak_kib / 1024)


def measure_hour(corpus: Corpus) -> None:
    """`separate --split --jobs 2` on an hour of three speakers"""
    _measure_split_time(corpus, 1)


def measure_two_hours(corpus: Corpus) -> None:
    """the same on two hours"""
    _measure_split_time(corpus, 2)


PARTS = measure_dry, measure_room, measure_count, measure_tracks, measure_meeting, measure_hour, measure_two_hours
