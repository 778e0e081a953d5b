"""Detects a loss that misinterprets a head's output, which Keras' `compile` accepts."""

import keras

from keras_osr.layers import Head
from keras_osr.losses import CDLoss, OpenSetLoss
from keras_osr.losses.cd_loss import expects_probabilities


def check_loss_compatibility(
    head: keras.Operation, loss: object, has_output_activation: bool = False
) -> None:
    """Raises `ValueError` if `loss` misinterprets the output of `head`. Custom losses pass.

    Args:
        head: The layer that computes the logits.
        loss: The `loss` argument of `compile`, or None.
        has_output_activation: Whether a softmax or sigmoid follows the logits.
    """
    losses = keras.tree.flatten(loss)
    if len(losses) != 1 or losses[0] is None or isinstance(head, keras.Model):
        return
    base = keras.losses.get(losses[0])
    while isinstance(base, CDLoss) and base.base is not None:
        base = base.base
    if hint := _get_mismatch_hint(head, base, has_output_activation):
        raise ValueError(
            f"`loss` must be compatible with the head. Received: {type(head).__name__}"
            f"{' with a softmax' * has_output_activation} and "
            f"{getattr(base, '__name__', type(base).__name__)}. {hint}"
        )


def _get_mismatch_hint(head: keras.Operation, loss: keras.Loss, has_activation: bool) -> str | None:
    if not loss.__module__.startswith(("keras.", "keras_osr.")):
        return None
    if has_activation and isinstance(loss, OpenSetLoss) and not isinstance(loss, CDLoss):
        return "This loss expects logits: remove the softmax."
    loss_class = keras.saving.get_registered_object(getattr(head, "compatible_loss", None))
    if loss_class and isinstance(loss, loss_class):
        return None
    if loss_class and head.requires_compatible_loss:
        return f"Use {loss_class.__name__}, alone or as the base of CDLoss."
    if isinstance(loss, OpenSetLoss) and loss.required_head:
        return f"End the model in {loss.required_head}."
    if isinstance(head, Head) and expects_probabilities(loss) and not has_activation:
        return "This head outputs logits: pass `from_logits=True` to the loss."
    return None
