"""A scorer that sums the standardized scores of several others."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_osr._core.embeddings import Embeddings
from keras_osr._core.sampling import ReservoirSampler, rank_within_class
from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.scorers.base import Collector, LinearHead, Scorer, State, update_all
from keras_osr_runtime.validation import build_argument_error

_HOLDOUT_INTERVAL = 5
_MAX_HOLDOUT_SIZE = 2048


class _HoldoutCollector:
    """Updates the members' collectors, but holds out a subset of every fifth sample per class."""

    def __init__(self, members: Sequence[Scorer]) -> None:
        self.members = [(member, member.collectors()) for member in members]
        self._evicted: list[Embeddings] = []
        self.holdout = ReservoirSampler(_MAX_HOLDOUT_SIZE, on_evict=self._evicted.append)
        self._class_counts: np.ndarray | int = 0

    def update(self, chunk: Embeddings) -> None:
        counts = np.bincount(chunk.labels, minlength=chunk.logits.shape[1])
        chunk = chunk[np.argsort(chunk.labels, kind="stable")]
        self._class_counts += counts
        ranks = rank_within_class(chunk.labels) + (self._class_counts - counts)[chunk.labels]
        # Rank 0 is never held out, so that the members are fitted on every class.
        is_held_out = ranks % _HOLDOUT_INTERVAL == 1
        self.holdout.update(chunk[is_held_out])
        self.update_members(chunk[~is_held_out])

    def update_members(self, *chunks: Embeddings) -> None:
        """Passes `chunks`, then the samples evicted from the holdout, to the members."""
        if nonempty := list(filter(len, [*chunks, *self._evicted])):
            chunk = Embeddings.concatenate(nonempty)
            for _, collectors in self.members:
                update_all(collectors, chunk)
        self._evicted.clear()


@serializable
class Combination(Scorer):
    """The sum of standardized scores: `sum_i (s_i - mean_i) / std_i`.

    Scores of a scorer's own training samples are biased: a sample is its own nearest neighbor, and
    contributes to the fitted covariance. The means and standard deviations are therefore computed
    on held-out training samples. The members are then refitted on all samples.

    Args:
        scorers: Two or more scorers. `get(["max_logit", "knn"])` builds them from names.
        **kwargs: Arguments of `Scorer`.

    Raises:
        ValueError: If `scorers` is not a sequence of at least two `Scorer` objects.
    """

    needs_adapt = True

    def __init__(self, scorers: Sequence[Scorer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if len(scorers) < 2 or not all(isinstance(scorer, Scorer) for scorer in scorers):
            hint = "For names, call `osr.scorers.get(names)`."
            raise build_argument_error("scorers", "be two or more Scorer objects", scorers, hint)
        self.scorers = list(scorers)
        self.needs_features = any(scorer.needs_features for scorer in scorers)
        self.needs_linear_head = any(scorer.needs_linear_head for scorer in scorers)

    def collectors(self) -> list[Collector]:
        return [_HoldoutCollector(self.scorers)]

    def fit(self, collectors: list[_HoldoutCollector], linear_head: LinearHead | None) -> State:
        """Fits the members, and computes the mean and deviation of their held-out scores.

        Args:
            collectors: The result of `collectors()`, updated with every known sample.
            linear_head: float64 `(kernel, bias)` if a member needs it, and otherwise None.

        Returns:
            The state by attribute name.

        Raises:
            ValueError: If fewer than 2 samples are held out.
        """
        (collector,) = collectors
        chunks = collector.holdout.get_chunks()
        collector.update_members()
        if (sample_count := sum(map(len, chunks))) < 2:
            raise ValueError(
                "Combination requires 2 held-out samples (the second of each class, and every "
                f"fifth after it). Received: {sample_count}. Add samples, or use a single scorer."
            )
        holdout, scores = Embeddings.concatenate(chunks), []
        for member, member_collectors in collector.members:
            clone = member.clone_unfitted()
            clone.set_state(member.fit(member_collectors, linear_head) | holdout.dimensions)
            scores.append(clone.score_embeddings(holdout).astype(np.float64))
        collector.update_members(holdout)
        states = [m.fit(c, linear_head) | holdout.dimensions for m, c in collector.members]
        means, stds = np.mean(scores, axis=1), np.std(scores, axis=1)
        # A member that is constant on known samples, such as a saturated softmax, is not rescaled.
        stds[stds <= 1e-6 * np.abs(means)] = 1.0
        return {"members": states, "means": means, "deviations": stds}

    def set_state(self, state: State) -> None:
        state = dict(state)
        for index, member_state in enumerate(state.pop("members", [])):
            self.scorers[index].set_state(member_state)
        super().set_state(state)

    def score(self, logits: Tensor, features: Tensor) -> Tensor:
        scores = ops.stack([member.score(logits, features) for member in self.scorers], axis=-1)
        return ops.sum((scores - self.means) / self.deviations, axis=-1)

    def clone_unfitted(self, **overrides: object) -> Self:
        return type(self)([member.clone_unfitted() for member in self.scorers], **overrides)

    def get_config(self) -> KerasConfig:
        scorers = keras.saving.serialize_keras_object(list(self.scorers))
        return {**super().get_config(), "scorers": scorers}

    @classmethod
    def from_config(cls, config: KerasConfig) -> Self:
        return cls(**config | {"scorers": keras.saving.deserialize_keras_object(config["scorers"])})
