"""Rebuild the bundled voices and the tests' speech from Debian's asterisk-core-sounds-{en,it,fr,ru}-g722."""

import argparse
from pathlib import Path

import av
import numpy as np
import soundfile

from rtsep.constants import SAMPLE_RATE
from rtsep.enrollment.recordings import enroll
from rtsep.samples import Samples, to_float

ROOT = Path(__file__).parents[1]
PRESET_SOURCES = {"speakerA": "en_US_f_Allison", "speakerB": "it_IT_m_Carlo"}
TEST_SOURCES = {"speakerC": "fr_CA_f_June", "speakerD": "ru_RU_f_IvrvoiceRU"}
TEST_PROMPTS = ("vm-intro", "conf-onlyperson")  # for the demo, the self-test and the tests; no voice is fitted to them
ENROLLMENT_PROMPT = "demo-congrats"  # for a pretrained speaker model, and for the tests' own enrolments
ENROLLMENT_SECONDS = 12
NON_SPEECH_PROMPTS = ("silence/", "beep", "tone", "monkeys", "confbridge-join", "confbridge-leave")
PRESET_COMPONENT_COUNT = 256
RMS_LEVEL = 0.05


def decode_prompts(directory: Path, names: list[str]) -> Samples:
    """The prompts in sequence, at RMS_LEVEL."""
    frames = []
    for name in names:
        with av.open(directory / f"{name}.g722", format="g722") as container:
            frames += [frame.to_ndarray()[0] for frame in container.decode(audio=0)]
    audio = to_float(np.concatenate(frames))
    return audio * (RMS_LEVEL / audio.std())


def list_enrollment_prompts(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*.g722") if path.stat().st_size)
    names = sorted(path.relative_to(directory).with_suffix("").as_posix() for path in paths)
    return [name for name in names if name not in TEST_PROMPTS and not any(word in name for word in NON_SPEECH_PROMPTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sounds", nargs="?", type=Path, default=Path("/usr/share/asterisk/sounds"))
    sounds_directory = parser.parse_args().sounds
    for name, source in (PRESET_SOURCES | TEST_SOURCES).items():
        directory = sounds_directory / source
        clip_directory = ROOT / ("presets" if name in PRESET_SOURCES else "tests/data")
        soundfile.write(clip_directory / f"{name}.flac", decode_prompts(directory, [*TEST_PROMPTS]), SAMPLE_RATE)
        if name in PRESET_SOURCES:
            clip = decode_prompts(directory, [ENROLLMENT_PROMPT])[: ENROLLMENT_SECONDS * SAMPLE_RATE]
            soundfile.write(clip_directory / f"{name}-enrolment.flac", clip, SAMPLE_RATE)
            audio = decode_prompts(directory, list_enrollment_prompts(directory))
            path = clip_directory / f"{name}.voice"
            enroll(audio, SAMPLE_RATE, PRESET_COMPONENT_COUNT, speaker_model="bundled").save(path)
            path.chmod(0o644)
            print(f"{name}: enrolled on {len(audio) / SAMPLE_RATE / 60:.1f} min")


if __name__ == "__main__":
    main()
