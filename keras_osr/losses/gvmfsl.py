"""SpHOR's loss."""

from typing import Any

from keras_osr._core.serialization import serializable
from keras_osr._core.targets import smooth_labels
from keras_osr._core.types import KerasConfig, Tensor
from keras_osr.losses.open_set_loss import OpenSetLoss, compute_cross_entropy
from keras_osr_runtime.validation import check_fraction


@serializable
class GvMFSL(OpenSetLoss):
    """The generalized von Mises-Fisher similarity loss: `-Σ_c S_c log softmax(logits)_c`.

    `S` is the label normalized to sum to 1, and the logits come from `VMFPrototypes`. With hard
    labels and no smoothing, this is vMFSL. Reference: Bahavan et al., arXiv 2503.08049.

    Args:
        label_smoothing: Fraction of the target that moves from the true class to the other
            classes. As in the paper, and unlike in Keras, the true class receives none of it.
        name: Name of the loss.
        **kwargs: Base loss arguments, such as `reduction`.

    Raises:
        ValueError: If `label_smoothing` is not in `[0, 1)`.

    Examples:
        >>> round(float(GvMFSL()([0, -1], [[0.0, 0.0], [9.0, 1.0]])), 4)  # log 2; -1 is masked
        0.6931
    """

    def __init__(self, label_smoothing: float = 0.0, name: str = "gvmfsl", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.label_smoothing = check_fraction("label_smoothing", label_smoothing, zero=True)

    def per_sample(self, targets: Tensor, outputs: Tensor) -> Tensor:
        return compute_cross_entropy(smooth_labels(targets, self.label_smoothing), outputs)

    def get_config(self) -> KerasConfig:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}
