"""Open-set recognition of feature vectors, as a scikit-learn estimator."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_osr import scorers
from keras_osr._core import duplicates
from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import rank_within_class
from keras_osr._core.vector_ops import expand_binary_logits
from keras_osr.scorers.base import LinearHead
from keras_osr.scorers.registry import ScorerLike
from keras_osr.thresholds import Conformal, min_calibration_size
from keras_osr_runtime.labels import UNKNOWN, UNKNOWN_NAME, is_unknown_label
from keras_osr_runtime.types import Label
from keras_osr_runtime.validation import check_fraction


class OpenSetClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that also rejects samples of unknown classes.

    `fit` holds out a calibration set, fits the classifier and the scorer on the other samples, and
    fits a conformal threshold on the calibration set. Samples labeled unknown are skipped.

    Args:
        estimator: Computes the logits, with `decision_function` or else `predict_proba`. Defaults
            to logistic regression, fitted on standardized columns.
        scorer: An argument for `keras_osr.scorers.get`. Its features are the rows of `X`.
        accept_rate: The fraction of new known samples to accept.
        per_class: Whether each predicted class has its own threshold and guarantee.
        confidence: The probability that the calibration set achieves `accept_rate`. With None,
            the guarantee holds on average over calibration sets.
        calibration_size: The fraction of samples to hold out. It increases, up to 0.5, if the
            guarantee requires more samples.
        unknown_label: The label of unknown samples, in `y` and in predictions. By default it is
            -1, or `"unknown"` if the labels are strings; `y` may then use either, in any
            letter case.
        random_state: Seeds the selection of the calibration set.

    Attributes:
        classes_: The sorted known labels, of shape `(num_classes,)`.
        unknown_label_: The prediction for rejected samples.
        estimator_: The fitted classifier.
        scorer_: The fitted `Scorer`.
        threshold_: The fitted `Conformal` threshold.

    Examples:
        >>> from sklearn.datasets import make_blobs
        >>> X, y = make_blobs(200, centers=[(0, 5), (5, 0)], random_state=0)
        >>> classifier = OpenSetClassifier().fit(X, np.array(["cat", "dog"])[y])
        >>> classifier.predict([[0, 5], [50, 0]]).tolist()
        ['cat', 'unknown']
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        scorer: ScorerLike = "mahalanobis",
        accept_rate: float = 0.95,
        per_class: bool = False,
        confidence: float | None = None,
        calibration_size: float = 0.2,
        unknown_label: Label | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.scorer = scorer
        self.accept_rate = accept_rate
        self.per_class = per_class
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.unknown_label = unknown_label
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fits the classifier, the scorer and the threshold.

        Args:
            X: Features of shape `(num_samples, num_features)`.
            y: String or integer labels of shape `(num_samples,)`.
            groups: One value per sample. Samples with equal values stay on one side of the
                calibration split, as near-duplicates do.

        Returns:
            This estimator.

        Raises:
            ValueError: If a parameter is invalid, or there are too few classes or samples.
            TypeError: If `estimator` has neither `decision_function` nor `predict_proba`.
        """
        scorer = scorers.get(self.scorer)
        features, names = validate_data(self, X, y, dtype=[np.float64, np.float32])
        unknown_label, is_known = self._find_known_samples(names.tolist())
        group_indices = duplicates.encode_groups(groups, len(names))[is_known]
        features, names = features[is_known], names[is_known]
        check_classification_targets(names)
        classes, labels = np.unique(names, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"`y` must contain two known classes or more. Received: {len(classes)} class "
                f"besides {unknown_label!r}. If that is a class, set `unknown_label`."
            )
        threshold = Conformal(
            self.accept_rate, self.per_class, self.confidence, num_classes=len(classes)
        )
        descriptors = duplicates.compute_descriptors(features)
        near_duplicates = duplicates.find_near_duplicates(descriptors, labels)
        group_indices = duplicates.merge_groups(group_indices, near_duplicates)
        indices = duplicates.find_representatives(group_indices, labels)
        selected = self._select_calibration_groups(group_indices[indices], labels[indices])
        is_held_out = np.isin(group_indices, selected)
        held_out, features = features[indices[is_held_out[indices]]], features[~is_held_out]
        if self.estimator is None:
            estimator = _fit_logistic_regression(features, names[~is_held_out])
        else:  # The original labels are the keys of the estimator's `class_weight`.
            estimator = clone(self.estimator)
            estimator.fit(features, names[~is_held_out])
        # Scorers compute in float32, which cannot resolve a column such as a timestamp.
        mean, std = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
        offset = np.where((np.abs(mean) > 1e4 * std) & (np.ptp(features, axis=0) > 0), mean, 0.0)
        offset = offset.astype(features.dtype)
        logits = _compute_logits(estimator, features)
        embeddings = Embeddings.from_arrays(features - offset, logits, labels[~is_held_out])
        head = _get_linear_head(estimator, features, logits)
        scorer.adapt([embeddings], head and (head[0], head[1] + offset @ head[0]))
        threshold.adapt(*_score_and_classify(estimator, scorer, held_out, offset))
        self.classes_, self.unknown_label_, self._offset = classes, unknown_label, offset
        self.estimator_, self.scorer_, self.threshold_ = estimator, scorer, threshold
        return self

    def calibrate(self, X: ArrayLike) -> Self:
        """Refits the threshold on known samples that no step of a pipeline was fitted on.

        Args:
            X: Features of shape `(num_samples, num_features)`.

        Returns:
            This estimator.

        Raises:
            ValueError: If there are too few samples for the guarantee.
        """
        outputs = self._score_and_classify(X)
        self.threshold_.adapt(*outputs)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predicts a known label, or `unknown_label_`, for each sample.

        Args:
            X: Features of shape `(num_samples, num_features)`.

        Returns:
            Labels of shape `(num_samples,)`.
        """
        outputs = self._score_and_classify(X)
        is_mixed = isinstance(self.unknown_label_, str) != isinstance(self.classes_[0], str)
        names = np.array([*self.classes_, self.unknown_label_], object if is_mixed else None)
        return names[self.threshold_.decide(*outputs)]

    def predict_closest(self, X: ArrayLike) -> np.ndarray:
        """Predicts a known label for each sample, without rejection.

        Args:
            X: Features of shape `(num_samples, num_features)`.

        Returns:
            Labels of shape `(num_samples,)`.
        """
        _, predictions = self._score_and_classify(X)
        return self.classes_[predictions]

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Scores each sample. A higher score indicates a known class.

        Args:
            X: Features of shape `(num_samples, num_features)`.

        Returns:
            float32 scores of shape `(num_samples,)`.
        """
        return self._score_and_classify(X)[0]

    def p_values(self, X: ArrayLike) -> np.ndarray:
        """Computes conformal p-values. A sample is rejected if `p_value <= 1 - accept_rate`.

        Args:
            X: Features of shape `(num_samples, num_features)`.

        Returns:
            P-values of shape `(num_samples,)`.
        """
        outputs = self._score_and_classify(X)
        return self.threshold_.p_values(*outputs)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: np.ndarray | None = None) -> float:
        """Computes the accuracy. For a label outside `classes_`, rejection is correct.

        Args:
            X: Features of shape `(num_samples, num_features)`.
            y: Labels of shape `(num_samples,)`.
            sample_weight: Weights of shape `(num_samples,)`.

        Returns:
            The weighted fraction of correct predictions.
        """
        outputs, names = self._score_and_classify(X), column_or_1d(y).tolist()
        check_consistent_length(outputs[0], names)
        indices = {name: index for index, name in enumerate(self.classes_.tolist())}
        is_correct = self.threshold_.decide(*outputs) == [indices.get(n, UNKNOWN) for n in names]
        return float(np.average(is_correct, weights=sample_weight))

    def _score_and_classify(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self, "threshold_")
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return _score_and_classify(self.estimator_, self.scorer_, features, self._offset)

    def _find_known_samples(self, names: list[Label]) -> tuple[Label, list[bool]]:
        """Returns the label that denotes unknown, and whether each sample is known."""
        if self.unknown_label is not None:
            return self.unknown_label, [name != self.unknown_label for name in names]
        unknown_label = UNKNOWN_NAME if any(isinstance(name, str) for name in names) else UNKNOWN
        return unknown_label, [not is_unknown_label(name) for name in names]

    def _select_calibration_groups(self, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the mask of a uniform sample that leaves each class one training sample."""
        fraction = check_fraction("calibration_size", self.calibration_size)
        order = check_random_state(self.random_state).permutation(len(labels))
        groups, labels, num_classes = groups[order], labels[order], labels.max() + 1
        min_size = min_calibration_size(self.accept_rate, self.confidence)
        min_size *= num_classes if self.per_class else 1
        # Predicted classes are imbalanced, so per-class thresholds get twice the minimum.
        target_size = min(2 * min_size if self.per_class else min_size, len(labels) // 2)
        size = max(round(fraction * len(labels)), target_size)
        candidates = groups[~np.isin(groups, groups[rank_within_class(labels) == 0])]
        candidates = candidates[np.sort(np.unique(candidates, return_index=True)[1])]
        sizes = np.cumsum(np.bincount(groups)[candidates])
        if min(size, sizes.max(initial=0)) < min_size:
            raise ValueError(
                f"`accept_rate={self.accept_rate:g}` requires {min_size} calibration samples, and "
                f"thus {min_size + max(min_size, num_classes)} known samples. Received: "
                f"{len(labels)}, counting each group once. Add samples or lower `accept_rate`."
            )
        return candidates[: np.searchsorted(sizes, size) + 1]


def _fit_logistic_regression(features: np.ndarray, names: np.ndarray) -> BaseEstimator:
    """Fits on standardized columns, and returns a classifier of the original columns."""
    from sklearn.linear_model import LogisticRegression

    mean, std = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    is_varying = np.ptp(features, axis=0) > 0
    # A feature that is rarely active must not get a huge weight.
    median_std = np.quantile(std[is_varying], 0.5, method="lower") if is_varying.any() else 1.0
    std = np.maximum(std, 0.1 * median_std)
    estimator = LogisticRegression(max_iter=1000).fit((features - mean) / std, names)
    estimator.coef_ /= std
    estimator.intercept_ -= estimator.coef_ @ mean
    return estimator


def _score_and_classify(
    estimator: BaseEstimator, scorer: scorers.Scorer, features: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    logits = _compute_logits(estimator, features)
    return scorer.predict(logits, features - offset), logits.argmax(axis=1)


def _compute_logits(estimator: BaseEstimator, features: np.ndarray) -> np.ndarray:
    if getattr(estimator, "decision_function_shape", None) == "ovo":
        raise ValueError("`estimator` must have `decision_function_shape='ovr'`. Received: 'ovo'.")
    if hasattr(estimator, "decision_function"):
        values = estimator.decision_function(features)
        return expand_binary_logits(values[:, None]) if values.ndim == 1 else values
    if hasattr(estimator, "predict_proba"):
        return np.log(np.maximum(estimator.predict_proba(features), 1e-12))
    raise TypeError(
        f"`estimator` must have `decision_function` or `predict_proba`. Received: {estimator!r}."
    )


def _get_linear_head(
    estimator: BaseEstimator, features: np.ndarray, logits: np.ndarray
) -> LinearHead | None:
    if not hasattr(estimator, "coef_"):
        return None
    kernel = np.atleast_2d(estimator.coef_).T
    bias = estimator.intercept_ + np.zeros(kernel.shape[1])
    if len(bias) == 1:
        kernel, bias = expand_binary_logits(kernel), expand_binary_logits(bias)
    # A linear SVC has coefficients too, but its decision function counts votes.
    expected, atol = features[:100] @ kernel + bias, 1e-3 * np.abs(logits).max()
    is_linear = len(bias) == logits.shape[1] and np.allclose(expected, logits[:100], atol=atol)
    return (kernel, bias) if is_linear else None
