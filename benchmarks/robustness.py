"""Does it ever mute the user? On second utterances and other pairings than the scorecard's."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray
from scipy.signal import butter, fftconvolve, resample_poly, sosfilt

import rtsep
from benchmarks.corpus import Corpus, enroll_voice, format_mean_and_worst, load_speech, print_header, print_row
from rtsep.constants import HOP_SAMPLES, SAMPLE_RATE
from rtsep.evaluation.measures import compute_si_sdr, compute_snr, estimate_delay, mix_at_ratio
from rtsep.io.reading import read_recording
from rtsep.offline.turns import TurnDetector
from rtsep.samples import Samples


def _process_aligned(separator: rtsep.Separator, audio: Samples) -> Samples:
    return np.concatenate([separator.process(audio), separator.flush()])[separator.latency_samples :]


def _compute_attenuation_db(output: Samples, audio: Samples) -> float:
    return min(40.0, -20 * np.log10(output.std() / audio.std() + 1e-9))


def _print_table(cases: list[dict[str, float]]) -> None:
    print_header("", "dB: mean (worst voice)")
    for title in cases[0]:
        print_row(title, format_mean_and_worst(case[title] for case in cases if title in case))


def measure_alone(corpus: Corpus) -> None:
    """SNR of the target alone, and how far an unknown talker alone is turned down; both counted up to 40 dB"""

    def run_case(pair: tuple[Path, Path]) -> dict[str, float]:
        speaker = enroll_voice(pair[0] / "enrol.flac")
        audio = load_speech(pair[0] / "test-2.flac")
        interferer = load_speech(pair[1] / "test-1.flac")
        telephone_audio = resample_poly(
            sosfilt(butter(4, (300, 3400), "band", fs=SAMPLE_RATE, output="sos"), audio), 1, 2
        )
        separator = rtsep.Separator(speaker)
        return {
            "The target": min(40.0, compute_snr(_process_aligned(separator, audio), audio)),
            "The target by telephone": min(
                40.0, compute_snr(rtsep.separate(telephone_audio, 8000, speaker), telephone_audio)
            ),
            "An unknown talker, after the target": _compute_attenuation_db(
                _process_aligned(separator, interferer), interferer
            ),
            "An unknown talker, first": _compute_attenuation_db(
                _process_aligned(separator := rtsep.Separator(speaker), interferer), interferer
            ),
            "The target, after that talker": min(40.0, compute_snr(_process_aligned(separator, audio), audio)),
        }

    _print_table(list(ThreadPoolExecutor(2).map(run_case, corpus.list_pairs())))


def measure_changes(corpus: Corpus) -> None:
    """the target's sound changes after 7 s of speaking alone; two utterances a voice; SNR counted up to 40 dB"""
    rooms = [load_speech(path) for path in sorted(corpus.directory.glob("rooms/dev/*"))]
    low_cut = butter(4, 100, "high", fs=SAMPLE_RATE, output="sos")
    high_cut = butter(12, 6500, fs=SAMPLE_RATE, output="sos")

    def run_case(n: int) -> dict[str, tuple[float, float]]:
        speaker = corpus.speakers[n // 2]
        results = {}
        first, audio = (load_speech(speaker / f"test-{1 + (n + i) % 2}.flac") for i in range(2))
        (adapted_separator := rtsep.Separator(enroll_voice(speaker / "enrol.flac"))).process(first[: 7 * SAMPLE_RATE])
        for title, changed in (
            ("A low cut at 100 Hz", sosfilt(low_cut, audio)),
            ("A high cut at 6.5 kHz", sosfilt(high_cut, audio)),
            ("A measured room and microphone", fftconvolve(audio, rooms[n % len(rooms)])[: len(audio)]),
        ):
            changed *= audio.std() / changed.std()
            output = _process_aligned(copy.deepcopy(adapted_separator), changed)
            results[title] = (
                min(40.0, compute_snr(output, changed)),
                _compute_attenuation_db(output[3 * SAMPLE_RATE :], changed[3 * SAMPLE_RATE :]),
            )
        return results

    cases = list(ThreadPoolExecutor(2).map(run_case, range(2 * len(corpus.speakers))))
    print_header("", "dB: mean (worst)", "Still over 3 dB down after 3 s")
    for title in cases[0]:
        scores, losses = zip(*(case[title] for case in cases), strict=True)
        print_row(title, format_mean_and_worst(scores), f"{sum(loss > 3 for loss in losses)} of {len(cases)}")


def measure_disturbances(corpus: Corpus) -> None:
    """change in SNR (counted up to 20 dB) from 0.5 to 4 s after a disturbance; change in level of a first word"""

    def run_case(pair: tuple[Path, Path]) -> dict[str, float]:
        speaker, other = pair
        first = load_speech(speaker / "test-1.flac")[: 6 * SAMPLE_RATE]
        audio = load_speech(speaker / "test-2.flac")
        audio = audio[np.argmax(abs(audio) > 0.06) :][: 4 * SAMPLE_RATE]
        noise = np.random.default_rng(0).standard_normal(300 * SAMPLE_RATE, np.float32)
        results = dict[str, float]()
        for scene, inputs in (
            ("alone", audio),
            ("with an unknown talker", mix_at_ratio(audio, load_speech(other / "test-1.flac"))),
        ):
            adapted_separator = rtsep.Separator(enroll_voice(speaker / "enrol.flac"))
            adapted_separator.process(first)
            disturbances = {"": (noise[:0], 1.0), "A transient": (0.8 * noise[: SAMPLE_RATE // 10], 1.0)}
            disturbances |= {"+20 dB": (noise[:0], 10.0), "-10 dB": (noise[:0], 0.316), "-20 dB": (noise[:0], 0.1)}
            if corpus.speakers.index(speaker) % 4 == 0 and scene == "alone":
                disturbances["A 5-minute pause"] = (3e-4 * noise, 1)
            scores = {}
            for title, (before, gain) in disturbances.items():
                (separator := copy.deepcopy(adapted_separator)).process(before)
                scores[title] = min(
                    20.0,
                    compute_snr(
                        _process_aligned(separator, gain * inputs)[SAMPLE_RATE // 2 :] / gain, audio[SAMPLE_RATE // 2 :]
                    ),
                )
            results |= {f"{title}, {scene}": score - scores[""] for title, score in scores.items() if title}
        for title, separator in (
            ("at the start", rtsep.Separator(enroll_voice(speaker / "enrol.flac"))),
            ("after a pause", adapted_separator),
        ):
            separator.process(3e-4 * noise[: 3 * SAMPLE_RATE])
            results[f"First 100 ms, {title}"] = -_compute_attenuation_db(
                _process_aligned(separator, audio[:SAMPLE_RATE])[: SAMPLE_RATE // 10], audio[: SAMPLE_RATE // 10]
            )
        return results

    _print_table(list(ThreadPoolExecutor(2).map(run_case, corpus.list_pairs())))


def measure_openings(corpus: Corpus) -> None:
    """level change in the first 100 ms of a stream's first word, after 1 s of low-level noise; six words a voice"""
    changes = []
    for i, speaker in enumerate(corpus.speakers):
        silence = 3e-4 * np.random.default_rng(i).standard_normal(SAMPLE_RATE, np.float32)
        for utterance, second in product((1, 2), (0, 3, 6)):
            audio = load_speech(speaker / f"test-{utterance}.flac")[second * SAMPLE_RATE :]
            audio = audio[np.argmax(abs(audio) > 0.06) :][: SAMPLE_RATE // 4]
            output = rtsep.separate(
                np.concatenate([silence, audio]), SAMPLE_RATE, enroll_voice(speaker / "enrol.flac")
            )[SAMPLE_RATE:]
            changes.append(-_compute_attenuation_db(output[: SAMPLE_RATE // 10], audio[: SAMPLE_RATE // 10]))
    print_header("dB: mean (worst)", "Words that lose over 3 dB")
    print_row(format_mean_and_worst(changes), f"{sum(change < -3 for change in changes)} of {len(changes)}")


def measure_similar(corpus: Corpus) -> None:
    """gain in SI-SDR against voices that are easily taken for the target, dB"""
    print_header("Target", "Other talker", "Gain")
    for speaker, other in (("f8463", "f2094"), ("f8463", "f4992"), ("f8463", "f1580"), ("m7127", "m1089")):
        target = load_speech(corpus.directory / "dev" / speaker / "test-1.flac")[: 8 * SAMPLE_RATE]
        audio = mix_at_ratio(target, load_speech(corpus.directory / "dev" / other / "test-2.flac"))
        output = rtsep.separate(audio, SAMPLE_RATE, enroll_voice(corpus.directory / "dev" / speaker / "enrol.flac"))
        print_row(speaker, other, compute_si_sdr(output, target) - compute_si_sdr(audio, target))


def measure_hours(corpus: Corpus) -> None:
    """one minute of turns and overlap, repeated for eight hours in one stream; each hour's minutes"""
    speaker, other = corpus.list_pairs()[4]
    target, interferer = (
        np.resize(np.concatenate([load_speech(p / f"test-{i}.flac") for i in (1, 2)]), 60 * SAMPLE_RATE)
        for p in (speaker, other)
    )
    part = np.arange(60 * SAMPLE_RATE) // (10 * SAMPLE_RATE) % 3
    target = target * (part != 1)
    audio = target + interferer * (part != 0)
    separator = rtsep.Separator(enroll_voice(speaker / "enrol.flac"))
    print_header("Hour", "Gain in SI-SDR, mean dB", "Worst dB", "CPU ms per 10 ms", "Delay ms", "MiB")
    for hour in range(1, 9):
        start_time = time.process_time()
        scores = [compute_si_sdr(_process_aligned(separator, audio), target) for _ in range(60)]
        gains = np.array(scores) - compute_si_sdr(audio, target)
        cpu_ms = (time.process_time() - start_time) / 360
        delay_ms = 1000 * estimate_delay(separator.process(audio[: 5 * SAMPLE_RATE]), audio)[0] / SAMPLE_RATE
        print_row(hour, gains.mean(), gains.min(), cpu_ms, delay_ms, psutil.Process().memory_info().rss / 2**20)


def measure_fullband(corpus: Corpus) -> None:
    """change in the band above 8 kHz of a woman at 48 kHz, dB"""
    (enrollment, rate), (audio, _) = (
        read_recording(corpus.directory / f"fullband/{name}.flac") for name in ("enrol", "test")
    )
    high = butter(12, 8500, "high", fs=rate, output="sos")

    def measure_change_db(target: rtsep.Voice) -> float:
        return -_compute_attenuation_db(sosfilt(high, rtsep.separate(audio, rate, target)), sosfilt(high, audio))

    print_header("Target", "Change")
    print_row("Herself", measure_change_db(rtsep.enroll(enrollment, rate)))
    for title, sex in (("Ten men", "m"), ("Ten other women", "f")):
        print_row(
            title,
            np.mean([measure_change_db(enroll_voice(p / "enrol.flac")) for p in corpus.speakers if p.name[0] == sex]),
        )


def measure_meeting(corpus: Corpus) -> None:
    """turns in a real meeting, each talker enrolled on their solo speech in the other excerpt"""
    directory = corpus.directory / "meeting"
    lines = [line.split() for line in (directory / "turns.rttm").read_text().splitlines()]
    talkers = sorted({line[7] for line in lines})
    times = np.arange(3000) / 100

    def mark_spans(spans: list[tuple[float, float]]) -> NDArray[np.bool]:
        return np.any([(times >= start) & (times < end) for start, end in [(0.0, 0.0), *spans]], 0)

    def mark_turns(excerpt: str, name: str) -> NDArray[np.bool]:
        return mark_spans(
            [
                (float(audio[3]), float(audio[3]) + float(audio[4]))
                for audio in lines
                if (audio[1], audio[7]) == (excerpt, name)
            ]
        )

    print_header("Excerpt", "Talker", "Seconds enrolled", "Precision", "Recall")
    for test, other in (("dev00", "dev01"), ("dev01", "dev00")):
        audio = {
            name: load_speech(directory / f"{name}.flac")[: 3000 * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
            for name in (test, other)
        }
        for name in talkers:
            solo = (mark_turns(other, name) > 0) & (sum(mark_turns(other, talker) for talker in talkers) == 1)
            separator = rtsep.Separator(rtsep.enroll(audio[other][solo].ravel(), SAMPLE_RATE))
            turns = TurnDetector(name)
            for seconds, block in zip(times, audio[test], strict=True):
                separator.process(block)
                turns.add_presence(seconds, separator.presence)
            detected = mark_spans([turn[:2] for turn in turns.list_turns(times[-1])])
            expected = mark_turns(test, name)
            print_row(test, name, solo.sum() / 100, expected[detected > 0].mean(), detected[expected > 0].mean())


PARTS = (
    measure_alone,
    measure_changes,
    measure_disturbances,
    measure_openings,
    measure_similar,
    measure_fullband,
    measure_meeting,
    measure_hours,
)
