import numpy as np

from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import ReservoirSampler


def test_reservoir_is_uniform_and_evicts_every_other_sample():
    evicted = []
    sampler = ReservoirSampler(1000, on_evict=evicted.append)
    for indices in np.arange(20_000).reshape(-1, 500):
        sampler.update(Embeddings(indices[:, None], indices[:, None], indices))
    selected = sampler.get_embeddings().labels
    assert len(selected) == 1000
    assert np.abs(np.bincount(selected // 5000) - 250).max() < 50
    assert sorted([*selected, *Embeddings.concatenate(evicted).labels]) == list(range(20_000))
