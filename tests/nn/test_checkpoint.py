import numpy as np
import pytest

import rtsep
from rtsep.constants import PRESETS_DIRECTORY
from rtsep.gate.network import GateWeights
from rtsep.nn.checkpoint import Checkpoint
from rtsep.refiner.weights import RefinerWeights
from rtsep.speaker.weights import EncoderWeights
from training.checkpoints import write_checkpoint

MODELS = pytest.mark.parametrize(
    ("file_name", "load_weights"),
    [("refiner.npz", RefinerWeights), ("speaker_encoder.npz", EncoderWeights), ("gate.npz", GateWeights)],
)


@MODELS
def test_every_array_of_a_shipped_checkpoint_is_read_with_its_shape(file_name, load_weights):
    checkpoint = Checkpoint(PRESETS_DIRECTORY / file_name)
    expected_shapes = {}
    get_array = checkpoint.get_array
    checkpoint.get_array = lambda name, *shape: get_array(name, *expected_shapes.setdefault(name, shape))
    load_weights(checkpoint)
    assert expected_shapes == {name: array.shape for name, array in checkpoint.arrays.items()}


@MODELS
@pytest.mark.parametrize(
    ("damage", "message"), [(lambda array: array[:-1], "has shape"), (lambda array: array * np.nan, "finite")]
)
def test_a_damaged_array_is_named(tmp_path, file_name, load_weights, damage, message):
    arrays = Checkpoint(PRESETS_DIRECTORY / file_name).arrays
    name = list(arrays)[-2]
    write_checkpoint(tmp_path / "damaged.npz", arrays | {name: damage(arrays[name])})
    with pytest.raises(rtsep.RtsepError, match=f"{name}.*{message}"):
        load_weights(Checkpoint(tmp_path / "damaged.npz"))


def test_another_models_checkpoint_is_refused():
    with pytest.raises(rtsep.RtsepError, match="another model"):
        RefinerWeights(Checkpoint(PRESETS_DIRECTORY / "speaker_encoder.npz"))


def test_a_checkpoint_without_a_version_is_refused(tmp_path):
    np.savez(tmp_path / "old.npz", weight=np.zeros(3))
    with pytest.raises(rtsep.RtsepError, match="format 1; expected format 2"):
        Checkpoint(tmp_path / "old.npz")


def test_a_truncated_checkpoint_is_refused(tmp_path):
    (tmp_path / "short.npz").write_bytes((PRESETS_DIRECTORY / "refiner.npz").read_bytes()[:100000])
    with pytest.raises(rtsep.RtsepError, match="not a readable"):
        Checkpoint(tmp_path / "short.npz")
