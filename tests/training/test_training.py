"""The training programs, on a plain directory of speakers."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

import rtsep
from rtsep.constants import EMBEDDING_PART_SIZE, PRESETS_DIRECTORY
from rtsep.evaluation.measures import compute_si_sdr
from rtsep.nn.checkpoint import Checkpoint
from rtsep.refiner.weights import RefinerWeights

torch = pytest.importorskip("torch", reason="needs the [train] extra")

from training.checkpoints import write_checkpoint  # noqa: E402
from training.data.augment import Augmenter  # noqa: E402
from training.data.corpus import Corpus, read_speakers  # noqa: E402
from training.data.mixer import Mixer  # noqa: E402
from training.data.speaker_pairs import generate_examples  # noqa: E402
from training.data.talkers import TalkerFactory  # noqa: E402
from training.models.frontend import analyze_spectrum, compute_stft  # noqa: E402
from training.models.gate import Gate  # noqa: E402
from training.models.gmm import convert_voice  # noqa: E402
from training.models.layers import load_checkpoint, save_checkpoint  # noqa: E402
from training.models.refiner import Refiner  # noqa: E402
from training.models.speaker_encoder import SpeakerEncoder  # noqa: E402
from training.options import DEVICE  # noqa: E402
from training.round_weights import round_byte_weight, round_int8_weight  # noqa: E402
from training.train_encoder import EncoderTrainer  # noqa: E402
from training.train_gate import GateTrainer, load_examples  # noqa: E402
from training.train_refiner import RefinerTrainer  # noqa: E402

ROOT = Path(__file__).parents[2]


@pytest.fixture
def data_directories(tmp_path, real_speech, rng):
    """(speakers, noises, rooms)."""
    files = {f"speakers/{name}/1.flac": audio for name, audio in real_speech.items()}
    files["noises/hiss.wav"] = rng.normal(0, 0.1, 32000)
    files["rooms/room.wav"] = np.r_[0.9, 0.05 * rng.standard_normal(3000) * np.exp(-np.arange(3000) / 600)]
    for name, audio in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / name, audio, 16000)
    return [tmp_path / name for name in ("speakers", "noises", "rooms")]


@pytest.fixture
def training_data(data_directories):
    torch.manual_seed(0)
    return Corpus(read_speakers(data_directories[0]), DEVICE), Augmenter(*data_directories[1:], DEVICE)


def measure_losses(trainer, step_count):
    """The loss before each of step_count steps on the same data."""
    trainer.optimizer.learning_rate.fill_(5e-4)
    losses = []
    for _ in range(step_count):
        trainer.totals.zero_()
        trainer.take_step()
        losses.append(trainer.totals.sum().item())
    return losses


def test_steps_reduce_the_encoders_loss(training_data):
    encoder = SpeakerEncoder().to(DEVICE)
    examples = next(generate_examples(*training_data, encoder.mel_matrix, 12))
    losses = measure_losses(EncoderTrainer(encoder, examples, 12), 15)
    assert losses[-1] < 0.5 * losses[0]


def test_a_fitted_supervector_encoder_tells_its_speakers_apart(data_directories, real_speech, tmp_path):
    command = [sys.executable, "-m", "training.fit_supervector", *data_directories, tmp_path / "new.npz"]
    subprocess.run([*command, "--seconds", "0"], cwd=ROOT, check=True)
    encoder = load_checkpoint(SpeakerEncoder(), tmp_path / "new.npz").eval()
    halves = torch.tensor(np.array([audio[:128000].reshape(2, -1) for audio in real_speech.values()])).flatten(0, 1)
    embeddings = encoder.embed_speaker(analyze_spectrum(compute_stft(halves)).log_power)[:, EMBEDDING_PART_SIZE:]
    similarities = embeddings[::2] @ embeddings[1::2].T
    assert similarities.diag().min() > similarities[~torch.eye(len(similarities), dtype=bool)].max() + 0.2


def test_steps_reduce_the_refiners_loss(training_data):
    factory = TalkerFactory(*training_data, convert_voice(rtsep.load_voice("anyone"), DEVICE))
    losses = measure_losses(RefinerTrainer(Refiner().to(DEVICE), Mixer(factory, 80).generate_streams(1), 1, 20), 12)
    assert losses[-1] < losses[0] - 1


@pytest.fixture
def long_data_directories(data_directories, real_speech):
    """Each speaker has enough speech for an enrolment and a conversation."""
    for name, audio in real_speech.items():
        soundfile.write(data_directories[0] / name / "2.flac", audio[::-1], 16000)
    return data_directories


def run_training_module(name, *arguments):
    subprocess.run([sys.executable, "-m", f"training.{name}", *map(str, arguments)], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("stage", "step_count", "min_reduction"), [("voice", 10, 1), ("enrolled", 50, 0.1), ("unenrolled", 50, 0.1)]
)
def test_the_gates_examples_build_and_steps_reduce_its_loss(
    shell, long_data_directories, tmp_path, stage, step_count, min_reduction
):
    options = "--seconds", 0, "--unenrolled-share", int(stage == "unenrolled")
    run_training_module("build_gate_examples", *long_data_directories, tmp_path / "examples", *options)
    torch.manual_seed(0)
    examples, validation = load_examples(tmp_path / "examples", stage)
    trainer = GateTrainer(Gate(), stage, examples)
    initial_loss = trainer.validate(examples).sum()
    measure_losses(trainer, step_count)
    assert trainer.validate(examples).sum() < initial_loss - min_reduction
    trainer.train(validation, tmp_path / "gate.npz", 0, 1e-3)
    command = (
        f"rtsep separate {shlex.quote(str(PRESETS_DIRECTORY / 'speakerA.flac'))}"
        if stage == "unenrolled"
        else "rtsep demo"
    )
    shell(f"{command} -o shipped.wav; RTSEP_GATE=gate.npz {command} -o new.wav")
    assert not np.array_equal(*(soundfile.read(name)[0] for name in ("shipped.wav", "new.wav")))


def test_checkpoints_are_averaged(tmp_path):
    paths = [tmp_path / f"{name}.npz" for name in ("mean", "first", "second")]
    for path, values in zip(paths[1:], ([1, 2], [3, -2]), strict=True):
        write_checkpoint(path, {"weight": np.array(values)})
    run_training_module("average_checkpoints", *paths)
    assert_array_equal(Checkpoint(paths[0]).get_array("weight", 2), [2, 0])


def test_a_fitted_calibration_replaces_only_its_models_weights(long_data_directories, tmp_path):
    options = "--speaker-model", "bundled", "--seconds", 8
    run_training_module("fit_calibration", *long_data_directories, tmp_path / "new.npz", *options)
    shipped, new = (Checkpoint(path).arrays for path in (PRESETS_DIRECTORY / "calibration.npz", tmp_path / "new.npz"))
    assert_array_equal(new["pretrained.pair"], shipped["pretrained.pair"])
    assert not np.array_equal(new["bundled.pair"], shipped["bundled.pair"])
    assert new["bundled.pair"][[0, 2]].sum() > 0  # a higher cosine means the same voice


def test_a_trained_speech_detector_loads_in_the_engine(shell, long_data_directories, tmp_path):
    run_training_module("train_speech_detector", *long_data_directories, tmp_path / "new.npz", "--seconds", 3)
    shell("rtsep demo -o shipped.wav; RTSEP_SPEECH_DETECTOR=new.npz rtsep demo -o new.wav")
    assert not np.array_equal(*(soundfile.read(name)[0] for name in ("shipped.wav", "new.wav")))


def test_rounding_with_the_inputs_covariance_reduces_the_outputs_error(rng):
    weight = rng.normal(size=(16, 64))
    x = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 64)) + 0.1 * rng.normal(size=(500, 64))
    for round_weight in (round_int8_weight, lambda *arguments: round_byte_weight(*arguments)[0]):
        calibrated, nearest = (x @ (round_weight(weight, moment) - weight).T for moment in (x.T @ x, np.eye(64)))
        assert calibrated.std() < 0.6 * nearest.std()


def test_the_engine_separates_as_well_with_rounded_weights(shell, data_directories, target, tmp_path):
    torch.manual_seed(0)
    refiner = load_checkpoint(Refiner(), PRESETS_DIRECTORY / "refiner.npz")
    save_checkpoint(refiner, tmp_path / "new.npz")  # as training does, without the steps
    shell("RTSEP_WEIGHTS=new.npz rtsep demo -o trained.wav")
    command = [sys.executable, "-m", "training.round_weights", *data_directories, tmp_path / "new.npz"]
    subprocess.run([*command, "--stream-count", "1"], cwd=ROOT, check=True)
    assert RefinerWeights(Checkpoint(tmp_path / "new.npz")).blocks[-1].is_rounded
    shell("RTSEP_WEIGHTS=new.npz rtsep demo -o rounded.wav")
    trained, rounded = (compute_si_sdr(soundfile.read(name)[0], target) for name in ("trained.wav", "rounded.wav"))
    assert rounded == pytest.approx(trained, abs=0.1)


@pytest.mark.parametrize(
    ("module", "options", "variable", "file_name"),
    [
        ("train_refiner", "--cohort-size 1 --segment-frames 20", "RTSEP_WEIGHTS", "refiner.npz"),
        ("train_encoder", "--batch-size 32", "RTSEP_ENCODER", "speaker_encoder.npz"),
    ],
)
def test_the_engine_separates_as_well_with_a_continued_checkpoint(
    shell, data_directories, target, tmp_path, module, options, variable, file_name
):
    start_path = PRESETS_DIRECTORY / file_name
    arguments = [*data_directories, tmp_path / "new.npz", "--start", start_path, "--seconds", "0", *options.split()]
    run_training_module(module, *arguments)
    assert Checkpoint(tmp_path / "new.npz").digest != Checkpoint(start_path).digest
    shell(f"rtsep demo -o shipped.wav; {variable}=new.npz rtsep demo -o new.wav")
    shipped, new = (soundfile.read(name)[0] for name in ("shipped.wav", "new.wav"))
    assert not np.array_equal(new, shipped)
    assert compute_si_sdr(new, target) > compute_si_sdr(shipped, target) - 1
