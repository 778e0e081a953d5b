"""The von Mises-Fisher (vMF) prototype head of SpHOR."""

import math
from typing import Any

from keras import ops

from keras_osr._core.serialization import serializable
from keras_osr._core.types import KerasConfig, Shape, Tensor
from keras_osr._core.vector_ops import compute_inner_products, normalize
from keras_osr.layers.base import Head, InitializerLike
from keras_osr.layers.regularizers import compute_cosines, log_mean_exp_inter_class
from keras_osr.layers.vmf_normalizer import compute_log_normalizer, compute_log_uniform_density
from keras_osr_runtime.validation import check_integer, check_non_negative, check_positive


@serializable
class VMFPrototypes(Head):
    """SpHOR's head: `logit_c = cos(f, p_c) / temperature`. Train it with `GvMFSL`.

    Maps `(num_samples, feature_dim)` features to `(num_samples, num_classes)` logits. Up to a
    constant, `logit_c` is the log-density of the direction of `f` under class c, a uniform mixture
    of vMF distributions. The `energy` scorer therefore ranks samples by `log_density`.

    Reference: Bahavan et al., arXiv 2503.08049. The repulsion follows the authors' code, because
    Eq. 7 as printed would attract the prototypes to each other.

    Args:
        num_classes: Number of known classes, at least 2.
        temperature: Inverse of the concentration, or of its initial value if it is learned.
        repulsion: Weight of the regularizer `mean_i log mean_j exp(cos(p_i, p_j) / temperature)`,
            which separates the prototypes of different classes. It can make the loss negative.
        initializer: Initializer of the prototypes. Defaults to `RandomNormal(stddev=0.1)`.
        points_per_class: Number of prototypes per class, in adjacent rows of `points`.
        learn_concentration: Whether to learn a concentration for each prototype.
        orthogonality: Weight of the regularizer in the paper's later version, which squares the
            cosines and sums over i. That version uses 0.05, with `repulsion=0`.
        **kwargs: Base layer arguments, such as `name`.

    Raises:
        ValueError: If `num_classes` is below 2, `temperature` or `points_per_class` is not
            positive, or a regularizer weight is negative.

    Examples:
        >>> import keras, numpy as np
        >>> head = VMFPrototypes(2, initializer="identity")
        >>> keras.ops.convert_to_numpy(head(np.array([[3.0, 4.0]]))).round(1)
        array([[6., 8.]], dtype=float32)
    """

    compatible_loss = "keras_osr>GvMFSL"

    def __init__(
        self,
        num_classes: int,
        temperature: float = 0.1,
        repulsion: float = 0.1,
        initializer: InitializerLike = None,
        *,
        points_per_class: int = 1,
        learn_concentration: bool = False,
        orthogonality: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, initializer, **kwargs)
        self.temperature = check_positive("temperature", temperature)
        self.repulsion = check_non_negative("repulsion", repulsion)
        self.points_per_class = check_integer("points_per_class", points_per_class)
        self.learn_concentration = bool(learn_concentration)
        self.orthogonality = check_non_negative("orthogonality", orthogonality)
        if self.repulsion or self.orthogonality:
            self.points_regularizer = self._compute_regularization

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if self.learn_concentration:  # Starts at 0, so weight decay pulls toward the initial κ.
            self.log_scale = self.add_weight(self.points.shape[:1], "zeros", name="log_scale")

    @property
    def concentrations(self) -> Tensor:
        """The concentration κ of each prototype, of shape `(num_classes * points_per_class,)`."""
        if not self.learn_concentration:
            return ops.full(self.points.shape[:1], 1 / self.temperature, "float32")
        return ops.exp(ops.clip(self.log_scale, -10.0, 10.0)) / self.temperature

    def call(self, features: Tensor) -> Tensor:
        directions, prototypes = normalize(features), normalize(self.points)
        if self.learn_concentration:
            kappa = self.concentrations
            offsets = self._compute_log_normalizer() - self._compute_log_normalizer(kappa)
            logits = compute_inner_products(directions, prototypes) * kappa + offsets
        else:
            logits = compute_inner_products(directions / self.temperature, prototypes)
        if self.points_per_class == 1:
            return logits
        component_logits = ops.reshape(logits, (-1, self.num_classes, self.points_per_class))
        return ops.logsumexp(component_logits, axis=-1) - math.log(self.points_per_class)

    def log_density(self, features: Tensor) -> Tensor:
        """Computes the log-density of each direction under the uniform mixture of all prototypes.

        Args:
            features: Tensor of shape `(num_samples, feature_dim)`.

        Returns:
            Tensor of shape `(num_samples,)`.
        """
        mixture = ops.logsumexp(self(features), axis=-1) - math.log(self.num_classes)
        log_uniform_density = compute_log_uniform_density(self.points.shape[1])
        return mixture + log_uniform_density - self._compute_log_normalizer()

    def get_config(self) -> KerasConfig:
        return {
            **super().get_config(),
            "temperature": self.temperature,
            "repulsion": self.repulsion,
            "points_per_class": self.points_per_class,
            "learn_concentration": self.learn_concentration,
            "orthogonality": self.orthogonality,
        }

    def _compute_log_normalizer(self, kappa: Tensor = None) -> Tensor:
        """`kappa` defaults to the initial concentration."""
        kappa = ops.convert_to_tensor([1 / self.temperature], "float32") if kappa is None else kappa
        return compute_log_normalizer(kappa, self.points.shape[1])

    def _compute_regularization(self, points: Tensor) -> Tensor:
        def compute_terms(similarities: Tensor) -> Tensor:
            return log_mean_exp_inter_class(similarities / self.temperature, self.points_per_class)

        loss = 0
        if self.repulsion:
            loss += self.repulsion * ops.mean(compute_terms(compute_cosines(points)))
        if self.orthogonality:
            loss += self.orthogonality * ops.sum(compute_terms(ops.square(compute_cosines(points))))
        return loss
