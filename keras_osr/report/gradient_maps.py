"""Grad-CAM (Selvaraju et al., 2017): the image regions that raise a class's logit."""

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_osr._core.keras_compat import compute_gradient
from keras_osr._core.types import Data, LayerReference, Tensor
from keras_osr._graph import GraphTrace, find_last_feature_map
from keras_osr.metrics.validation import validate_classes
from keras_osr.models import Recognizer, find_outputs
from keras_osr.models.inputs import iterate_validated_batches
from keras_osr_runtime.labels import UNKNOWN


def grad_cam(
    model: keras.Model,
    x: Data,
    classes: ArrayLike | None = None,
    layer: LayerReference | None = None,
    batch_size: int = 16,
) -> np.ndarray:
    """Computes Grad-CAM heatmaps (Selvaraju et al., 2017), for `plots.plot_grad_cam`.

    A heatmap is `relu(sum_k a_k * A_k)`, where `A_k` is a channel of the feature map and `a_k` is
    the spatial mean of the logit's gradient with respect to it.

    Args:
        model: A classifier or a `Recognizer`, with a convolutional, channels-last encoder.
        x: Images in the model's input shape, one unbatched image, or a dataset.
        classes: The class index to explain: one for all images, or shape `(num_samples,)`.
            Defaults to each image's predicted class.
        layer: The layer, or its name, that outputs the feature map. Defaults to the last map
            larger than 1 x 1, including those of nested models.
        batch_size: Images per gradient computation. Ignored if `x` is a dataset.

    Returns:
        Heatmaps of shape `(num_samples, map_height, map_width)`, each scaled to a maximum of 1
            unless it is all zero.

    Raises:
        ValueError: If the model has no such feature map, or `x` or `classes` is invalid.

    Examples:
        >>> from keras.layers import Conv2D, Dense, GlobalAveragePooling2D
        >>> layers = [keras.Input((8, 8, 1)), Conv2D(4, 3), GlobalAveragePooling2D(), Dense(2)]
        >>> grad_cam(keras.Sequential(layers), np.ones((5, 8, 8, 1))).shape
        (5, 6, 6)
    """
    if isinstance(model, Recognizer):
        model = keras.Model(model.network.input, model.network.output["logits"])
    outputs = find_outputs(model, feature_layer=layer)
    trace = GraphTrace(outputs.network)
    node = find_last_feature_map(trace) if layer is None else trace.get_previous_node("features")
    if node is None or not node.outputs_feature_map:
        raise ValueError(
            "Grad-CAM requires a convolutional feature map of shape (num_samples, height, width, "
            f"channels), and there is none for layer={layer!r}. Pass a `layer` that outputs one."
        )
    hook = _FeatureMapHook(node.output.shape[-1])
    network = trace.insert_hook(node, hook)

    is_per_sample = classes is not None and np.ndim(classes) > 0
    if classes is not None:
        classes = np.ravel(classes)
        classes = validate_classes("classes", classes, len(classes), outputs.num_classes)
        if UNKNOWN in classes:
            raise ValueError(
                f"`classes` must be known class indices. Received: {UNKNOWN}, but unknown has no "
                "logit. Omit `classes` to explain the predicted class."
            )
    y, heatmaps = classes if is_per_sample else None, []
    for inputs, labels in iterate_validated_batches(network, x, y, batch_size):
        indices = labels if is_per_sample else classes
        heatmaps.append(_compute_heatmaps(network, hook, inputs, indices))
    return np.concatenate(heatmaps)


class _FeatureMapHook(keras.Layer):
    """Records the feature map, and adds an offset to each channel.

    The gradient with respect to a zero offset is the spatial sum of the map's gradient.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__(autocast=False)
        self.channel_count = channel_count
        self.maps = self.offsets = None

    def call(self, maps: Tensor) -> Tensor:
        self.maps = maps
        return maps + ops.cast(self.offsets, maps.dtype)

    def compute_output_spec(self, maps: Tensor) -> Tensor:
        return keras.KerasTensor(maps.shape, maps.dtype)


def _compute_heatmaps(
    network: keras.Model, hook: _FeatureMapHook, inputs: Tensor, classes: ArrayLike | None
) -> np.ndarray:
    def sum_class_logits(offsets: Tensor) -> Tensor:
        hook.offsets = offsets
        logits = network(inputs, training=False)["logits"]
        indices = ops.argmax(ops.stop_gradient(logits), axis=1) if classes is None else classes
        return ops.sum(logits * ops.one_hot(indices, logits.shape[1]))

    offsets = ops.zeros((len(keras.tree.flatten(inputs)[0]), 1, 1, hook.channel_count), "float32")
    weights = compute_gradient(sum_class_logits, offsets)
    heatmaps = ops.relu(ops.sum(ops.cast(hook.maps, "float32") * weights, axis=-1))
    heatmaps = ops.convert_to_numpy(heatmaps)
    maxima = heatmaps.max(axis=(1, 2), keepdims=True)
    return heatmaps / np.where(maxima > 0, maxima, 1)
