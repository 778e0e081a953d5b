"""Finds near-duplicates, such as burst shots, video frames and re-encoded copies."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array, csgraph

_DESCRIPTOR_SIZE = 256
_THUMBNAIL_SIZE = 16
_MAX_NEIGHBOR_COUNT = 48
_MAX_BLOCK_SIZE = 8192
# A group's radius is at most this fraction of the distance to the nearest other sample.
_MAX_RADIUS_RATIO = 0.6
_MAX_P_VALUE = 0.01
# Two thumbnails match below this fraction of the typical distance within their class.
_MAX_THUMBNAIL_DISTANCE = 0.12


def compute_descriptors(batch: np.ndarray) -> np.ndarray:
    """Returns one short vector per sample, which preserves distances between thumbnails."""
    # A column of timestamps needs float64.
    values: np.ndarray = batch.astype(np.float64 if batch.ndim == 2 else np.float32)
    for axis in (1, 2) if values.ndim == 4 else ():
        size = values.shape[axis]
        starts = np.unique(np.arange(_THUMBNAIL_SIZE) * size // _THUMBNAIL_SIZE)
        values = np.add.reduceat(values, starts, axis)
    values = values.reshape(len(values), -1)
    if values.shape[1] <= _DESCRIPTOR_SIZE:
        return values
    # A count sketch: a random projection that needs no matrix.
    values *= np.random.default_rng(0).choice(np.array([-1, 1], "float32"), values.shape[1])
    starts = np.arange(_DESCRIPTOR_SIZE) * values.shape[1] // _DESCRIPTOR_SIZE
    return np.add.reduceat(values, starts, axis=1)


def find_near_duplicates(
    descriptors: np.ndarray, labels: np.ndarray, are_images: bool = False
) -> np.ndarray:
    """Returns a group index for each sample. Near-duplicates within a class have the same one.

    A sample and its nearest neighbors are a group if a gap separates them from all other samples.
    Images are also linked if they nearly match, which covers long and slowly changing videos.
    """
    groups, order = np.arange(len(labels)), np.argsort(labels, kind="stable")
    for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        for indices in _split_into_blocks(descriptors, members, np.random.default_rng(0)):
            if len(indices) > 3:
                groups[indices] = indices[_find_groups(descriptors[indices], are_images)]
    return groups


def encode_groups(groups: object, sample_count: int) -> np.ndarray:
    """Validates the user's `groups`, and returns them as integers. None groups nothing."""
    if groups is None:
        return np.arange(sample_count)
    values = np.asarray(groups, dtype=object)
    if values.shape != (sample_count,) or any(v is None or v != v for v in values):
        raise ValueError(
            f"`groups` must have one value, not None or NaN, for each of {sample_count} samples. "
            f"Received: shape {values.shape}. Give an ungrouped sample a value of its own."
        )
    indices: dict[object, int] = {}
    return np.array([indices.setdefault(value, len(indices)) for value in values])


def merge_groups(*group_arrays: np.ndarray) -> np.ndarray:
    """Returns each sample's first index among all that any chain of equal values connects it to."""
    targets = []
    for groups in group_arrays:
        _, first_indices, inverse = np.unique(groups, return_index=True, return_inverse=True)
        targets.append(first_indices[inverse])
    sample_count = len(targets[0])
    sources = np.tile(np.arange(sample_count), len(targets))
    return _find_components(sample_count, sources, np.concatenate(targets))


def find_representatives(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the sorted indices of the first sample of each class in each group."""
    return np.sort(np.unique(groups * (labels.max() + 1) + labels, return_index=True)[1])


def label_groups(groups: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct groups, and the smallest class of each, by which to stratify them."""
    order = np.argsort(np.bincount(labels)[labels], kind="stable")
    distinct_groups, first_indices = np.unique(groups[order], return_index=True)
    return distinct_groups, labels[order][first_indices]


def _split_into_blocks(
    descriptors: np.ndarray, indices: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Bounds the quadratic search. A cut along the largest variance separates few close pairs."""
    if len(indices) <= _MAX_BLOCK_SIZE:
        yield indices
        return
    points = descriptors[rng.choice(indices, 1024)]
    axis = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][0]
    for half in np.array_split(indices[np.argsort(descriptors[indices] @ axis)], 2):
        yield from _split_into_blocks(descriptors, half, rng)


def _find_groups(points: np.ndarray, are_images: bool) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    points = points - points.mean(axis=0, dtype=float)
    typical_distance = math.sqrt(2 * np.median(np.vecdot(points, points)))
    count = min(_MAX_NEIGHBOR_COUNT, len(points) - 1)
    distances, neighbors = NearestNeighbors(n_neighbors=count).fit(points).kneighbors()
    distances = np.maximum(distances, 1e-6 * typical_distance or 1e-30)
    # Among independent samples of intrinsic dimension d, the ratio of the distances to neighbors j
    # and j + 1 is below r with probability r^(d j). In few dimensions, gaps are thus common.
    growth = np.median(np.log(distances[:, -1] / distances[:, (count - 1) // 2]))
    dimension = math.log(count / ((count + 1) // 2)) / max(growth, 1e-3)
    ratios, ranks = distances[:, :-1] / distances[:, 1:], np.arange(1, count)
    has_gap = (ratios < _MAX_RADIUS_RATIO) & (ratios ** (dimension * ranks) < _MAX_P_VALUE)
    # A large part of a class is a mode of that class.
    has_gap &= ranks < max(len(points) / 4, 2)
    is_linked = np.arange(count) < (has_gap * ranks).max(axis=1, keepdims=True)
    if are_images:
        is_match = is_linked | (distances < _MAX_THUMBNAIL_DISTANCE * typical_distance)
        groups = _find_components(len(points), np.nonzero(is_match)[0], neighbors[is_match])
        if np.bincount(groups).max() <= len(points) / 2:
            return groups
    return _find_components(len(points), np.nonzero(is_linked)[0], neighbors[is_linked])


def _find_components(size: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the first index of each node's connected component."""
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (size, size))
    components = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
