import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rtsep.offline.tracks.chunks import crossfade_chunks, split_into_chunks
from rtsep.offline.tracks.spectra import filter_blocks


@given(st.integers(1, 500), st.integers(1, 70), st.integers(10, 60), st.integers(0, 9))
def test_cores_tile_the_stream_for_any_block_size(length, block_samples, core_samples, margin_samples):
    stream = np.arange(length, dtype=np.float32)
    chunks = list(
        split_into_chunks(np.split(stream, range(block_samples, length, block_samples)), core_samples, margin_samples)
    )
    assert_array_equal(np.concatenate([chunk.samples[chunk.core] for chunk in chunks]), stream)
    for chunk in chunks:
        start, stop = chunk.offset + chunk.core.start, chunk.offset + chunk.core.stop
        assert_array_equal(chunk.samples, stream[max(start - margin_samples, 0) : stop + margin_samples])
        assert start % core_samples == 0
        assert stop - start >= min(core_samples // 2, length)


def test_chunks_that_disagree_join_without_a_step():
    chunks = split_into_chunks([np.zeros(300, np.float32)], 100, 20)
    levels = (chunk._replace(samples=chunk.samples + index) for index, chunk in enumerate(chunks))
    joined = np.concatenate(list(crossfade_chunks(levels, 11)))
    assert_array_equal(joined[[50, 150, 250]], [0, 1, 2])
    assert abs(np.diff(joined)).max() < 0.101


@given(st.sampled_from([4000, 16000, 44100]), st.integers(1, 60000))
def test_the_transform_reconstructs_its_input(rate, length):
    samples = np.random.default_rng(0).standard_normal((2, length), np.float32)
    inputs, outputs = zip(*filter_blocks([samples], rate, lambda spectra, _: spectra), strict=True)
    assert_array_equal(np.hstack(inputs), samples)
    assert_allclose(np.hstack(outputs), samples, atol=1e-5)
