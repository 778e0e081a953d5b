"""The base class of the losses, which converts, masks and validates labels."""

import keras
import numpy as np
from keras import ops

from keras_osr._core.targets import replace_unknown_targets, to_targets
from keras_osr._core.types import Tensor
from keras_osr_runtime.labels import to_class_indices
from keras_osr_runtime.validation import build_argument_error


class OpenSetLoss(keras.losses.Loss):
    """Base class of losses over the known samples of a batch. A subclass implements `per_sample`.

    `y_true` has shape `(num_samples,)`, or `(num_samples, num_classes)` if one-hot or soft. Samples
    with the label -1, or an all-zero row, are excluded from the loss and from its mean. An invalid
    label raises `ValueError` in a direct call on arrays. A compiled step cannot raise, so there it
    makes the loss NaN and the weights stay finite.

    The constructor takes the arguments of `keras.losses.Loss`.

    Attributes:
        required_head: The head that this loss requires, as shown in errors, or None for any head.
            That head must declare this loss as its `compatible_loss`.
    """

    required_head: str | None = None

    def per_sample(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """Computes the loss of each sample.

        Args:
            targets: Tensor of shape `(num_samples, num_classes)` whose rows sum to 1.
            outputs: Model outputs in float32, of shape `(num_samples, num_outputs)`.

        Returns:
            Tensor of shape `(num_samples,)`.
        """
        raise NotImplementedError

    def get_logits(self, outputs: Tensor) -> Tensor:
        """Extracts the class logits from the model outputs.

        Args:
            outputs: Model outputs of shape `(num_samples, num_outputs)`.

        Returns:
            Tensor of shape `(num_samples, num_classes)`.
        """
        return outputs

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        y_pred = ops.convert_to_tensor(y_pred)
        if len(y_pred.shape) != 2 or y_pred.shape[1] == 1:
            constraint = "be (num_samples, num_classes), with at least 2 classes"
            raise build_argument_error("y_pred.shape", constraint, tuple(y_pred.shape))
        num_classes = self.get_logits(y_pred).shape[1]
        if isinstance(y_true, np.ndarray | list | tuple):
            to_class_indices(y_true, num_classes)
            y_true = ops.convert_to_tensor(y_true, "float32")
        row_sums = ops.sum(to_targets(y_true, num_classes), axis=1)
        weights = is_known = ops.cast(ops.not_equal(row_sums, 0.0), "float32")
        if sample_weight is not None:
            weights = is_known * ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        if self.reduction in ("sum_over_batch_size", "mean"):
            weights = weights / ops.maximum(ops.mean(is_known), 1e-9)
        return super().__call__(y_true, y_pred, weights)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        outputs = ops.cast(y_pred, "float32")
        targets = to_targets(y_true, self.get_logits(outputs).shape[1])
        row_sums = ops.sum(targets, axis=1)  # 1 if known, 0 if unknown, NaN if invalid.
        losses = self.per_sample(replace_unknown_targets(targets, row_sums > 0), outputs)
        return ops.where(row_sums > 0, losses, row_sums)


def compute_cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    return -ops.sum(targets * ops.log_softmax(logits, axis=-1), axis=-1)
