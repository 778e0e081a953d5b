"""Finds the features and logits of a classifier."""

import warnings
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_osr._core.batching import make_random_batch, to_numpy
from keras_osr._core.margins import strip_margins
from keras_osr._core.serialization import serializable_as
from keras_osr._core.types import LayerReference, Shape, Tensor
from keras_osr._graph import EARLY_MAP, GraphCopy, GraphTrace, Node, build_early_map_features
from keras_osr.layers import EuclideanPrototypes, Head, NormalizedProjection, ReciprocalPoints
from keras_osr.models.augmented import AugmentedModel
from keras_osr.models.loss_compatibility import check_loss_compatibility
from keras_osr.scorers import Energy, MaxLogit, NNGuide, Scorer, UnsupportedModelError
from keras_osr.scorers.base import LinearHead

_PROBABILITY_ACTIVATIONS = ("softmax", "log_softmax", "sigmoid")


@dataclass(frozen=True)
class ModelOutputs:
    """The result of `find_outputs`.

    Attributes:
        network: Maps the classifier's inputs to a dict of float32 tensors: `"logits"` of shape
            `(num_samples, num_classes)` and, if `has_features`, `"features"` of shape
            `(num_samples, num_features)`.
        num_classes: The number of known classes.
        has_features: Whether `network` returns features.
    """

    network: keras.Model
    num_classes: int
    has_features: bool
    _head: keras.Operation
    _dense: keras.layers.Dense | None

    @property
    def linear_head(self) -> LinearHead | None:
        """The current `(kernel, bias)` if `logits = features @ kernel + bias`, otherwise None."""
        return None if self._dense is None else get_dense_weights(self._dense)

    def check_supports(self, scorer: Scorer) -> None:
        """Checks that the model provides the inputs of `scorer`.

        Warns if the scorer can rank the outputs of this head in reverse order.

        Args:
            scorer: The scorer to check.

        Raises:
            UnsupportedModelError: If `scorer` needs features and the model has none.
        """
        members = getattr(scorer, "scorers", [scorer])
        if isinstance(self._head, EuclideanPrototypes) and any(
            isinstance(member, MaxLogit | Energy | NNGuide) for member in members
        ):
            warnings.warn(
                "With EuclideanPrototypes, unknown samples are often nearer to the prototypes than "
                "known ones, so scorers that use the magnitude of the logits can rank in reverse. "
                "Prefer 'gen' or 'max_softmax' unless `compare_scorers` shows otherwise.",
                stacklevel=3,
            )
        check_features(scorer, self.has_features)


def check_features(scorer: Scorer, has_features: bool) -> None:
    if scorer.needs_features and not has_features:
        raise UnsupportedModelError(
            f"{type(scorer).__name__} needs features, and the model provides none. "
            "Name the layer that outputs them with `feature_layer=`, or use 'max_logit'."
        )


def find_outputs(
    model: keras.Model,
    feature_layer: LayerReference | None = None,
    logits_layer: LayerReference | None = None,
    snapshot: bool = False,
) -> ModelOutputs:
    """Builds a network that returns the features and logits of a classifier.

    Nested models are flattened, and a final softmax is removed. `model` is not modified.

    Args:
        model: A built classifier. If it is compiled, its loss must be compatible with its head.
        feature_layer: The layer, or its name, that outputs the features. A feature map is averaged
            over its spatial axes. By default, the features are the input of the head, or of a
            `NormalizedProjection` before it. `"early_map"` selects the input of a convolutional
            encoder's last stage, and takes each channel's maximum in each quadrant.
        logits_layer: The head, or its name, in a model with several outputs.
        snapshot: Whether the network is a float32 copy instead of sharing the weights of `model`.

    Returns:
        A `ModelOutputs` with the network and a description of the head.

    Raises:
        TypeError: If `model` is not a `keras.Model`.
        ValueError: If the logits or a named layer cannot be located, or the loss is incompatible.
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a keras.Model. Received: {model!r}. Load or build one.")
    loss = getattr(model, "loss", None)
    model = model.classifier if isinstance(model, AugmentedModel) else model
    if getattr(model, "preprocessor", None) is not None:
        raise ValueError(
            f"`model` must contain its preprocessing as layers, but {model.name!r} has a separate "
            "`preprocessor`. Set it to None, and prepend its layers in a keras.Sequential."
        )
    trace = GraphCopy(model, float32=True) if snapshot else GraphTrace(model)
    node, has_output_activation = _find_logits_node(trace, logits_layer)
    head, logits = node.operation, node.output
    if logits_layer is None:
        check_loss_compatibility(head, loss, has_output_activation)

    is_dense = isinstance(head, keras.layers.Dense)
    if is_dense and node.activation_name in _PROBABILITY_ACTIVATIONS:
        if snapshot:
            trace.get_traced_layer(head).activation = keras.activations.linear
        else:
            logits = _PreActivationDense(head, trace.reserve_name("pre_activation"))(node.input)
    if len(logits.shape) != 2 or (logits.shape[1] or 0) < 2:
        raise ValueError(
            "`model` must output shape (num_samples, num_classes) with two classes or more. "
            f"Received: {logits.shape} from {head.name!r}. Name the head with `logits_layer=`."
        )
    # An untraceable subclassed model is one node that contains its head.
    has_margins = any(
        isinstance(layer, ReciprocalPoints) and logits.shape[1] == 2 * layer.num_classes
        for layer in getattr(head, "layers", [head])
    )
    outputs = {"logits": OutputAdapter(has_margins, name=trace.reserve_name("logits"))(logits)}

    has_head, dense = is_dense or isinstance(head, Head), None
    features = _find_features(trace, node if has_head else None, feature_layer)
    if features is not None:
        outputs["features"] = OutputAdapter(name=trace.reserve_name("features"))(features)
        is_linear = is_dense and node.activation_name in ("linear", *_PROBABILITY_ACTIVATIONS)
        if is_linear and trace.skip_identities(features) is trace.skip_identities(node.input):
            dense = trace.get_traced_layer(head)
    network = keras.Model(trace.inputs, outputs, name="network")
    if snapshot and not has_head and _returns_probabilities(network):
        raise ValueError(
            f"`model` must provide logits, but {head.name!r} outputs probabilities. Name the layer "
            "before the softmax with `logits_layer=`, or remove the softmax."
        )
    return ModelOutputs(network, outputs["logits"].shape[1], features is not None, head, dense)


def get_dense_weights(dense: keras.layers.Dense) -> LinearHead:
    bias = dense.bias if dense.use_bias else ops.zeros(dense.units)
    kernel, bias = (np.asarray(ops.convert_to_numpy(x), "float32") for x in (dense.kernel, bias))
    return kernel, bias


@serializable_as("Readout")
class OutputAdapter(keras.Layer):
    """Casts to float32, averages a feature map over its spatial axes, and can strip margins."""

    def __init__(self, strip: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.strip = strip

    def call(self, values: Tensor) -> Tensor:
        values = ops.cast(values, "float32")
        if len(values.shape) > 2:
            values = ops.mean(values, axis=tuple(range(1, len(values.shape) - 1)))
        return strip_margins(values) if self.strip else values

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], shape[-1] // 2 if self.strip else shape[-1])


class _PreActivationDense(keras.Layer):
    """Applies the weights of a Dense layer without its activation."""

    def __init__(self, dense: keras.layers.Dense, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.dense, self.built = dense, True

    def call(self, features: Tensor) -> Tensor:
        logits = ops.matmul(features, self.dense.kernel)
        return logits + self.dense.bias if self.dense.use_bias else logits


def _find_logits_node(trace: GraphTrace, logits_layer: LayerReference | None) -> tuple[Node, bool]:
    """Returns the node that computes the logits, and whether a softmax or sigmoid follows."""
    tensor, has_output_activation = trace.outputs, False
    if logits_layer is not None:
        tensor = trace.find_node("logits_layer", logits_layer).output
    elif keras.tree.is_nested(tensor):
        raise ValueError(
            f"`model` must have one output. Received: {len(keras.tree.flatten(tensor))} outputs. "
            "Name the head with `logits_layer=`."
        )
    while node := trace.get_producer_node(trace.skip_identities(tensor)):
        has_activation = node.activation_name in _PROBABILITY_ACTIVATIONS
        has_output_activation |= has_activation
        if not has_activation or isinstance(node.operation, keras.layers.Dense):
            return node, has_output_activation
        tensor = node.input
    raise ValueError("`model` must compute logits, but it has no layer that does. Add a head.")


def _find_features(
    trace: GraphTrace, head_node: Node | None, feature_layer: LayerReference | None
) -> Tensor | None:
    if feature_layer == EARLY_MAP:
        return build_early_map_features(trace)
    if feature_layer is not None:
        features = trace.find_node("feature_layer", feature_layer).output
        if keras.tree.is_nested(features) or len(features.shape) < 2:
            raise ValueError(
                "`feature_layer` must output one tensor of vectors or feature maps. "
                f"Received: {features}. Name a later layer."
            )
        return features
    if head_node is None:
        return None
    node = trace.get_producer_node(trace.skip_identities(head_node.input))
    return (node if node and isinstance(node.operation, NormalizedProjection) else head_node).input


def _returns_probabilities(network: keras.Model) -> bool:
    if any(tensor.dtype == "string" for tensor in network.inputs):
        return False
    values = to_numpy(network(make_random_batch(network.input, max_value=2))["logits"])
    return bool(values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-2))
