"""Finding speakers, and offline separation."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from scipy.optimize import linear_sum_assignment

import rtsep
from benchmarks.conversations import Conversation, create_conversation
from benchmarks.corpus import Corpus, format_mean_and_worst, load_speech, print_header, print_row
from benchmarks.systems import NO_ENROLLMENT, SENKO
from rtsep.cli import main
from rtsep.config import resolve_speaker_model
from rtsep.constants import SAMPLE_RATE
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.offline.speakers.discovery import find_speakers
from rtsep.samples import Samples

type Turns = Sequence[tuple[float, float, object]]  # the start, the end and the speaker

COLLAR_SECONDS = 0.25  # pyannote.metrics centres it on each boundary
CONDITIONS = ("dry", "room", "telephone")
COUNTED_CONVERSATIONS = 40
SCORED_CONVERSATIONS = 8
SPEAKER_SECONDS = 25  # of a conversation, for each speaker
BLOCK_SECONDS = 300  # of a long recording
BACKCHANNEL_SECONDS = 0.4
TURN_SECONDS = 4
_ERROR_KEYS = ("missed detection", "false alarm", "confusion")


def score_turns(reference: Turns, turns: Turns, seconds: float) -> list[float]:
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


def _create_case(corpus: Corpus, index: int, speaker_count: int, condition: str) -> tuple[Conversation, Samples]:
    rng = np.random.default_rng(index)
    speakers = _draw_speakers(corpus, index, speaker_count, rng)
    room = _get_room(corpus, index) if condition == "room" else None
    conversation = create_conversation(speakers, SPEAKER_SECONDS * speaker_count, rng, room)
    mixture = conversation.sources.sum(0)
    return conversation, apply_telephone_band(mixture) if condition == "telephone" else mixture


def _count_speakers(mixture: Samples) -> int:
    speakers = find_speakers([mixture].copy, SAMPLE_RATE, resolve_speaker_model(None), None, {}, 1)
    return len(speakers.voices) if speakers else 0


def _diarize(mixture: Samples, speaker_count: int | None = None) -> Turns:
    return rtsep.diarize(mixture, SAMPLE_RATE, speaker_count).turns


def _diarize_with_senko(mixture: Samples) -> Turns:
    return SENKO.process_hops(mixture[None], NO_ENROLLMENT).output.tolist()


def _count_labels(turns: Turns) -> int:
    return len({turn[2] for turn in turns})


def measure_count(corpus: Corpus, count_speakers: Callable[[Samples], int] = _count_speakers) -> None:
    """how many conversations of 1 to 5 voices get each count"""
    print_header("Condition", "Too few", "Right", "Too many")
    for condition in CONDITIONS:
        errors = []
        for index in range(COUNTED_CONVERSATIONS):
            conversation, mixture = _create_case(corpus, 100 + index, 1 + index % 5, condition)
            errors.append(count_speakers(mixture) - _count_labels(conversation.turns))
        print_row(condition, *np.bincount(np.sign(errors) + 1, minlength=3))


def measure_error(corpus: Corpus, diarize: Callable[[Samples], Turns] = _diarize) -> None:
    """conversations of 2 to 5 voices with 10% overlap; diarisation error"""
    print_header("Condition", "Speakers", "Found", "Error %", "Missed", "False", "Confused")
    for condition in CONDITIONS[:2]:
        rows = []
        for index in range(SCORED_CONVERSATIONS):
            conversation, mixture = _create_case(corpus, index, 2 + index % 4, condition)
            turns = diarize(mixture)
            rows.append(score_turns(conversation.turns, turns, len(mixture) / SAMPLE_RATE))
            print_row(condition, len(conversation.sources), _count_labels(turns), *rows[-1])
        print_row(condition, "mean", "", *np.mean(rows, 0))


def create_backchannels(speech: list[Samples]) -> tuple[Samples, list[tuple[int, slice]]]:
    """Two speakers' sources (2, samples) in four 8 s turns, and the listener and span of two backchannels in each."""
    turn_samples, length = 8 * SAMPLE_RATE, round(BACKCHANNEL_SECONDS * SAMPLE_RATE)
    sources = np.zeros((2, 4 * turn_samples), np.float32)
    backchannels = []
    for turn in range(4):
        listener, start = 1 - turn % 2, turn * turn_samples
        sources[turn % 2, start : start + turn_samples] = speech[turn % 2][turn // 2 * turn_samples :][:turn_samples]
        clips = speech[listener][2 * turn_samples :][: 20 * length].reshape(-1, length)
        for number in range(2):
            span = slice(offset := start + (2 + 3 * number) * SAMPLE_RATE, offset + length)
            sources[listener, span] = clips[np.argsort(-clips.var(1))[2 + turn // 2 * 2 + number]]
            backchannels.append((listener, span))
    return sources, backchannels


def measure_backchannels(corpus: Corpus) -> None:
    """0.4 s of the listener's speech within a turn; how many keep half their amplitude on the right track"""
    gains = []
    for index, pair in enumerate(corpus.list_pairs()[::5]):
        sources, backchannels = create_backchannels([load_speech(speaker / "enrol.flac") for speaker in pair])
        path = corpus.scratch_directory / f"backchannels-{index}.wav"
        soundfile.write(path, sources.sum(0), SAMPLE_RATE, "FLOAT")
        main(["separate", str(path), "--split", str(path.with_suffix("")), "--speakers", "2"])
        tracks = [soundfile.read(track)[0] for track in sorted(path.with_suffix("").iterdir())]
        for listener, span in backchannels:
            gains.append(tracks[listener][span] @ sources[listener, span] / np.square(sources[listener, span]).sum())
    print_header("Backchannels", "On their track")
    print_row(len(gains), sum(gain >= 0.5 for gain in gains))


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


def _score_meeting(corpus: Corpus, systems: dict[str, Callable[[Samples], Turns]]) -> None:
    directory = corpus.directory / "meeting"
    excerpts = [soundfile.read(directory / f"{name}.flac")[0] for name in ("dev00", "dev01")]
    offsets = {"dev00": 0.0, "dev01": len(excerpts[0]) / SAMPLE_RATE}
    rows = [line.split() for line in (directory / "turns.rttm").read_text().splitlines()]
    reference = [(start := offsets[row[1]] + float(row[3]), start + float(row[4]), row[7]) for row in rows]
    samples = np.concatenate(excerpts)
    print_header("", "Found", "Error %", "Missed", "False", "Confused")
    for name, diarize in systems.items():
        turns = diarize(samples)
        print_row(name, _count_labels(turns), *score_turns(reference, turns, len(samples) / SAMPLE_RATE))


def measure_meeting(corpus: Corpus) -> None:
    """both excerpts of the real meeting, joined; diarisation error"""
    _score_meeting(corpus, {"rtsep": _diarize, "rtsep, speakers=2": partial(_diarize, speaker_count=2)})


def measure_senko(corpus: Corpus) -> None:
    """Senko on the recordings of `meeting`, `error` and `count`"""
    _score_meeting(corpus, {"Senko": _diarize_with_senko})
    measure_error(corpus, _diarize_with_senko)
    measure_count(corpus, lambda mixture: _count_labels(_diarize_with_senko(mixture)))


def _measure_split_time(corpus: Corpus, minutes: int) -> None:
    rng = np.random.default_rng(0)
    speakers = _draw_speakers(corpus, 0, 3, rng)
    path = corpus.scratch_directory / f"{minutes}-minutes.wav"
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for _ in range(minutes * 60 // BLOCK_SECONDS):
            file.write(create_conversation(speakers, BLOCK_SECONDS, rng).sources.sum(0))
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


def measure_minutes(corpus: Corpus) -> None:
    """`separate --split --jobs 2` on five minutes of three speakers"""
    _measure_split_time(corpus, 5)


def measure_hour(corpus: Corpus) -> None:
    """the same on an hour"""
    _measure_split_time(corpus, 60)


PARTS = (
    measure_count,
    measure_error,
    measure_backchannels,
    measure_tracks,
    measure_meeting,
    measure_senko,
    measure_minutes,
    measure_hour,
)
