"""The engine, with its shipped weights and settings, against the training models."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import rtsep
from rtsep.constants import PRESETS_DIRECTORY, REFINED_TOP_N
from rtsep.dsp.telephone import apply_telephone_band
from rtsep.engine import Engine
from rtsep.evaluation.measures import compute_snr
from rtsep.gate.dimensions import TRACKER_STAGES, VOICE_FEATURE_COUNT
from rtsep.refiner.adaptation import run_round
from rtsep.speaker.embedding import normalize_embedding

torch = pytest.importorskip("torch", reason="needs the [train] extra")

from training.models import features, frontend, gmm, ops, stream  # noqa: E402
from training.models.gate import Gate, limit_gains  # noqa: E402
from training.models.layers import load_checkpoint  # noqa: E402
from training.models.refiner import Refiner  # noqa: E402
from training.models.speaker_encoder import SpeakerEncoder  # noqa: E402

CHANNELS = pytest.mark.parametrize("channel", [np.asarray, apply_telephone_band], ids=["wideband", "telephone"])


@pytest.fixture(scope="module")
def encoder():
    return load_checkpoint(SpeakerEncoder(), PRESETS_DIRECTORY / "speaker_encoder.npz").eval()


def analyze_audio(audio):
    return frontend.analyze_spectrum(frontend.compute_stft(torch.tensor(audio[: len(audio) // 160 * 160])[None]))


def create_setup(voices):
    """The training model's form of (target, other), where None is a role that is not enrolled."""
    gmms = [gmm.convert_voice(voice or rtsep.load_voice("anyone")) for voice in voices]
    return stream.Setup(
        *(torch.stack(pair, 1) for pair in zip(*gmms, strict=True)),
        is_enrolled=torch.tensor([[float(voice is not None) for voice in voices]]),
        is_reversed=torch.zeros(1, 1),
        muting_weight=torch.full((1, 1), 0.5),
        routing=torch.eye(2)[None],
    )


def record_frames(separator, audio):
    """Per frame: the spectrum, log power, level, bandwidth, embedding, planes, refined spectrum and activity."""
    engine = separator._engine
    front_end = engine.front_end
    rows = []
    for hop in audio.reshape(-1, 160):
        engine.refiner.saved_states[:] = engine.refiner.network.states  # training never restores the states
        separator.process(hop)
        inputs = front_end.spectrum[:256], front_end.log_power[:256], front_end.level, front_end.bandwidth
        planes = engine.refiner.network.planes.reshape(-1, 10)[8:-8]
        activity = expit(engine.refiner.network.activity_logits[0])
        outputs = engine.speaker_encoder.embedding, planes, engine.refined_spectrum, activity
        rows.append([np.copy(value) for value in (*inputs, *outputs)])
    return [torch.tensor(np.array(column))[None] for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("kind", ["shipped", "wideband", "telephone", "named other"])
def test_the_refiner_matches_the_training_model(small_voices, target, interferer, mixture, monkeypatch, kind):
    """Over two segments, so that the state and the adaptation between them are compared too.

    The shipped search shortlists components, so there the model is given the engine's posterior. The other kinds search
    all pairs, as the model does.
    """
    channel = apply_telephone_band if kind == "telephone" else np.asarray
    min_snr_db = 30 if kind == "telephone" else 35
    refiner = load_checkpoint(Refiner(), PRESETS_DIRECTORY / "refiner.npz").eval()
    voice = small_voices[0]
    other = small_voices[1] if kind == "named other" else None
    separator = rtsep.Separator(voice, other or (), top_n=None if kind == "shipped" else 64)
    separator._engine = Engine(replace(separator._config, expects_unknown_talkers=False), 16000)  # one voice per role
    separator._engine.estimates.search.top_n = REFINED_TOP_N
    native = separator._engine.refiner
    native.adaptation.frames_until_step = 10**9  # training adapts between segments only
    native.adaptation.min_log_odds = -np.inf  # and has no tracker
    native.adaptation.tracker_weight = 0.0
    setup = create_setup((voice, other))
    state = stream.create_state(1)
    spectra = torch.zeros(1, 2, 256, dtype=torch.complex64)
    for segment in (np.concatenate([target[:40000], interferer[:32000]]), mixture[32000:48000]):
        spectrum, log_power, _, bandwidth, _, planes, output, presence = record_frames(separator, channel(segment))
        if kind == "shipped":
            posterior = [(planes[..., 6] + 1) / 2, *(4 * planes[..., index] + log_power for index in (7, 8))]
            monkeypatch.setattr(features, "compute_posterior", lambda *_, posterior=posterior: posterior)
        spectra = torch.cat([spectra[:, -2:], spectrum.to(torch.complex64)], 1)
        with torch.no_grad():
            frames = stream.Frames(spectra, log_power, bandwidth)
            expected, state = stream.run_segment(refiner, frames, setup, state)
        assert compute_snr(*(torch.view_as_real(x).numpy().ravel() for x in (output, expected.spectrum))) > min_snr_db
        assert (presence - expected.activity_logits[..., 0].sigmoid()).abs().mean() < 0.01
        run_round(native.adaptation, native.network)
    assert state.counts[0, 0].sum() > 100


@CHANNELS
def test_the_encoder_and_the_trackers_match_the_training_models(encoder, small_voices, mixture, channel):
    audio = channel(mixture[:48000])
    _, log_power, level, bandwidth, embedding, *_ = record_frames(rtsep.Separator(small_voices[0]), audio)
    assert compute_snr(embedding.numpy().ravel(), encoder.embed_frames(log_power).numpy().ravel()) > 30
    expected = analyze_audio(audio)
    assert_allclose(level.log()[:, 50:], expected.log_level[:, 50:], atol=0.01)
    assert_array_equal(bandwidth[:, 50:], expected.bandwidth[:, 50:])


@CHANNELS
def test_enrollment_matches_the_training_model(encoder, target, channel):
    audio = channel(target)
    voice = rtsep.enroll(audio, 16000)
    log_power, _, bandwidth = analyze_audio(audio)
    bin_mask = frontend.get_bandwidth_masks(bandwidth.device)[bandwidth]
    expected = gmm.fit_gmm(
        log_power, bin_mask, torch.ones(bandwidth.shape), gmm.convert_voice(rtsep.load_voice("anyone"))
    )
    mean_spectrum = (expected.log_weight.exp() @ expected.mean)[0, 0]
    assert_allclose((voice.weights @ voice.means)[2:256], mean_spectrum[2:], atol=0.05)
    assert normalize_embedding(voice.embedding.frame_sum) @ encoder.embed_speaker(log_power)[0].numpy() > 0.995


def assert_gains_match(outputs, expected):
    assert expected[..., 1].min() < 0.1 and expected[..., 1].max() > 0.9
    error = (outputs - expected).abs()
    assert error.mean() < 0.005 and error.max() < 0.1  # the engine's weights have 8 bits


@pytest.mark.parametrize("stage_name", TRACKER_STAGES)
def test_the_gate_matches_the_training_model(small_voices, target, interferer, mixture, stage_name):
    separator = rtsep.Separator(*small_voices if stage_name == "enrolled" else [None])
    gate = separator._engine.gate
    stage = gate.voice_stage
    rows = []
    for hop in np.concatenate([interferer[:32000], target[:32000], mixture[:32000]]).reshape(-1, 160):
        separator.process(hop)
        rows.append([x.copy() for x in (gate.features, stage.sources, stage.logits[:4], gate.outputs[:4])])
    values, sources, voice_logits, outputs = (torch.tensor(np.array(x))[None] for x in zip(*rows, strict=True))
    with torch.no_grad():
        model = load_checkpoint(Gate(), PRESETS_DIRECTORY / "gate.npz")
        enrolled = torch.tensor(stage.enrolled).view(1, 2, 2, -1)
        expected_voice_logits = model.voice(values[..., :VOICE_FEATURE_COUNT], sources[:, ::4], enrolled)
        logits = limit_gains(model.get_submodule(stage_name)(values), values, stage_name)
    if stage_name == "enrolled":  # otherwise the enrolled voice changes within the stream
        assert_gains_match(voice_logits.sigmoid(), expected_voice_logits.sigmoid())
    assert_gains_match(outputs, logits.sigmoid())


def test_the_inverse_stft_restores_the_audio(target):
    audio = torch.tensor(target[:32000])[None]
    assert compute_snr(frontend.compute_istft(frontend.compute_stft(audio))[0, :-240].numpy(), target[:31760]) > 50


def test_the_scans_gradient_matches_finite_differences():
    torch.manual_seed(0)
    gates = torch.randn(2, 6, 2, 9, dtype=torch.float64, requires_grad=True)
    initial = torch.randn(2, 6, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: ops.run_scan(x, initial)[0], gates)
