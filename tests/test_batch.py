from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rtsep


def create_separators(voice):
    return [rtsep.Separator(voice), rtsep.Separator(None, sample_rate=8000), rtsep.Separator(voice, method="mmse")]


def test_streams_that_join_and_leave_get_what_they_get_alone(small_voices, mixture, rng):
    pcm = (mixture * 32767).astype("<i2")
    batched, alone = (create_separators(small_voices[0]) for _ in range(2))
    for start in range(0, 48000, 480):
        blocks = [mixture[start:][:480, None], pcm[start:][:160].tobytes(), pcm[start:][: rng.integers(480)]]
        indices = rng.permutation(3)[: rng.integers(4)]
        outputs = rtsep.process_batch({batched[index]: blocks[index] for index in indices})
        assert list(outputs) == [batched[index] for index in indices]
        for index in indices:
            assert_array_equal(outputs[batched[index]], alone[index].process(blocks[index]), strict=True)
    for separator, expected in zip(batched, alone, strict=True):
        assert_array_equal(separator.flush(), expected.flush(), strict=True)


def test_a_bad_block_advances_no_stream(small_voices, mixture):
    first, second, untouched = (rtsep.Separator(small_voices[0]) for _ in range(3))
    with pytest.raises(rtsep.RtsepError, match="shape"):
        rtsep.process_batch({first: mixture[:1600], second: np.zeros((160, 2))})
    with pytest.raises(rtsep.RtsepError, match="must map"):
        rtsep.process_batch([first, second])
    assert_array_equal(first.process(mixture[:8000]), untouched.process(mixture[:8000]))


def test_overlapping_batches_on_two_threads_lose_no_block(small_voices, mixture):
    separators = create_separators(small_voices[0])
    batches = [dict.fromkeys(order, mixture[:160]) for order in (separators, separators[::-1])] * 100
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(rtsep.process_batch, batches))
    assert [separator._engine.front_end.input_sample_count for separator in separators] == [32000] * 3
