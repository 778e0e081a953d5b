"""The posterior of `GaussianProcess` in NumPy, and its predictions for held-out samples."""

import numpy as np
import scipy.linalg

from keras_osr._core.fitted_layer import State
from keras_osr._core.sampling import rank_within_class

_CHUNK_SIZE = 2048
_MAX_ANCHOR_FRACTION = 0.1
_JITTER = 1e-6  # Duplicate samples would make the anchors' kernel matrix singular.


class KernelPosterior:
    """Bayesian linear regression of one-hot labels on the whitened kernel to the anchors.

    The noise variance of a sample is `noise` divided by its weight.
    """

    def __init__(
        self,
        points: np.ndarray,
        labels: np.ndarray,
        num_classes: int,
        noise: float,
        anchor_count: int,
        weights: np.ndarray,
    ) -> None:
        self._points, self._labels, self._noise = points, labels, noise
        self._sample_weights = weights
        self._anchor_indices = _select_anchors(labels, anchor_count)
        self._anchors = points[self._anchor_indices]
        identity = np.eye(len(self._anchors))
        cholesky = np.linalg.cholesky(self._compute_kernel(self._anchors) + _JITTER * identity)
        whitening = scipy.linalg.solve_triangular(cholesky, identity, lower=True).T
        gram, class_sums = np.zeros_like(identity), np.zeros((num_classes, len(identity)))
        for start in range(0, len(points), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            roots = np.sqrt(weights[chunk, None])
            basis = roots * (self._compute_kernel(points[chunk]) @ whitening)
            gram += basis.T @ basis
            np.add.at(class_sums, labels[chunk], roots * basis)
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        # In this basis the prior covariance is I, and the posterior one is diagonal.
        self._projection, self._eigenvalues = whitening @ eigenvectors, np.maximum(eigenvalues, 0)
        self._coefficients = (class_sums @ eigenvectors / (self._eigenvalues + noise)).T

    def get_state(self, class_scales: np.ndarray | float = 1.0) -> State:
        """Returns the scorer's weights, with each class's predictive mean times its scale."""
        explained = self._eigenvalues / (self._eigenvalues + self._noise)
        return {
            "anchors": self._anchors.T,
            "coefficients": self._projection @ self._coefficients * class_scales,
            # A square root of the precision matrix, whose quadratic form would cancel in float32.
            "root": self._projection * np.sqrt(explained),
        }

    def predict_held_out(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns (N, C) means and (N,) stds as if each sample's group were no sample or anchor.

        Both removals are low-rank updates. A sample is canceled by an observation with negative
        noise, and an anchor by the exact observation that its coefficient is 0.
        """
        basis = self._compute_kernel(self._points) @ self._projection
        inverse_precision = 1 / (self._eigenvalues + self._noise)
        means, variances = basis @ self._coefficients, np.empty(len(groups))
        anchor_rows = np.full(len(groups), -1)
        anchor_rows[self._anchor_indices] = np.arange(len(self._anchors))
        order = np.argsort(groups, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            size, rows = len(indices), anchor_rows[indices]
            constraints = np.linalg.qr(self._projection[rows[rows >= 0]].T)[0].T
            observations = np.vstack([basis[indices], constraints])
            covariance = observations * inverse_precision @ observations.T
            noise = np.diag(np.append(1 / self._sample_weights[indices], [0] * len(constraints)))
            gain = np.linalg.solve(covariance - noise, covariance[:, :size]).T
            residuals = -np.vstack([means[indices], constraints @ self._coefficients])
            residuals[np.arange(size), self._labels[indices]] += 1
            means[indices] += gain @ residuals
            latent = np.diag(covariance)[:size] - np.vecdot(gain, covariance[:size])
            removed = basis[indices] @ constraints.T
            represented = np.vecdot(basis[indices], basis[indices]) - np.vecdot(removed, removed)
            variances[indices] = 1 - represented + self._noise * latent
        return means, np.sqrt(np.maximum(variances, 0) + self._noise)

    def find_essential_samples(self, groups: np.ndarray) -> np.ndarray:
        """Masks the groups with a large part of a class's anchors, if the class has other groups.

        Their held-out predictions are too low: a new sample meets every anchor.
        """
        labels, anchors = self._labels, self._anchor_indices
        units = np.unique(groups * (labels.max() + 1) + labels, return_inverse=True)[1]
        counts = np.bincount(units[anchors], minlength=len(labels))[units]
        is_large = counts > _MAX_ANCHOR_FRACTION * np.bincount(labels[anchors])[labels]
        return is_large & np.isin(labels, labels[counts == 0])

    def _compute_kernel(self, points: np.ndarray) -> np.ndarray:
        squares = np.vecdot(points, points)[:, None] + np.vecdot(self._anchors, self._anchors)
        return np.exp(2 * points @ self._anchors.T - squares)


def _select_anchors(labels: np.ndarray, min_count: int) -> np.ndarray:
    """Takes equally many samples of each class: a class with fewer anchors would score lower."""
    order = np.random.default_rng(0).permutation(len(labels))
    ranks = rank_within_class(labels[order])
    return np.sort(order[ranks <= np.sort(ranks)[:min_count][-1]])
