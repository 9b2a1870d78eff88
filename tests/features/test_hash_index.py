import numpy as np
import pytest

from recurra.features.hash_index import HashIndex


@pytest.mark.parametrize("kept", [0, 1, 300])
def test_a_few_hashes_get_the_ids_that_they_get_among_many(kept):
    hashes = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32)
    hashes[-2:] = 0, 2**32 - 1
    index, _ = HashIndex.fit(hashes[:400].copy(), min_count=1, max_size=kept)
    few = np.r_[:400, -100:0]
    found = index.lookup(hashes[few])
    assert found.max() == kept
    np.testing.assert_array_equal(found, index.lookup(hashes)[few], strict=True)
