"""Traces a model layer by layer, through Keras' public API."""

import contextlib
import inspect
import itertools
from dataclasses import dataclass
from typing import Any

import keras

from keras_osr._core.serialization import serializable
from keras_osr._core.types import LayerReference, Tensor

# `keras.layers` and `keras.ops` use the same class names, and the latter are not exported.
_ACTIVATION_NAMES = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}


@dataclass(frozen=True)
class Node:
    """One call of the original model's `operation`, with the tensors of the trace."""

    operation: keras.Operation
    input: Tensor
    output: Tensor

    @property
    def activation_name(self) -> str | None:
        if isinstance(self.operation, keras.layers.Dense | keras.layers.Activation):
            activation = self.operation.activation
            return getattr(activation, "__name__", type(activation).__name__.lower())
        return _ACTIVATION_NAMES.get(type(self.operation).__name__)

    @property
    def outputs_feature_map(self) -> bool:
        shape = getattr(self.output, "shape", ())
        return len(shape) == 4 and shape[1:3] != (1, 1)


class GraphTrace:
    """The graph of a built model on new inputs, with nested models flattened and weights shared."""

    def __init__(self, model: keras.Model) -> None:
        self.nodes: list[Node] = []
        self._model = model
        self._replacements: dict[keras.Operation, keras.Operation] = {}
        self._names: set[str] = set()
        endpoints = _get_endpoints(model) or _trace_subclass(model)
        self.inputs = keras.tree.map_structure(self._create_input, endpoints[0])
        self.outputs = self._trace(endpoints, self.inputs, is_inference=False)

    def get_producer_node(self, tensor: Tensor) -> Node | None:
        return next((node for node in self.nodes if node.output is tensor), None)

    def get_traced_layer(self, layer: keras.Layer) -> keras.Layer:
        """Returns the layer that owns the weights of `layer` in this trace."""
        return layer

    def get_previous_node(self, output_name: str) -> Node | None:
        """Returns the node that precedes the last operation of `outputs[output_name]`."""
        node = self.get_producer_node(self.outputs[output_name])
        return node and self.get_producer_node(node.input)

    def find_node(self, parameter_name: str, layer: LayerReference) -> Node:
        nodes = [node for node in self.nodes if layer in (node.operation, node.operation.name)]
        if len(nodes) != 1:
            raise ValueError(
                f"`{parameter_name}` must match exactly one layer call. Received: {layer!r}, which "
                f"matches {len(nodes)}. Pass a layer instance or a unique layer name. Last layers: "
                f"{[node.operation.name for node in self.nodes[-12:]]}."
            )
        return nodes[0]

    def skip_identities(self, tensor: Tensor) -> Tensor:
        """Follows `tensor` back through the layers that are the identity at inference."""
        while (node := self.get_producer_node(tensor)) and (
            isinstance(node.operation, keras.layers.Dropout | keras.layers.Identity)
            or (node.activation_name == "linear" and not node.operation.weights)
        ):
            tensor = node.input
        return tensor

    def insert_hook(self, target: Node, hook: keras.Layer) -> keras.Model:
        """Returns the traced model, which must be flat, with `hook` applied after `target`."""
        # A layer may be called more than once.
        is_target = (node is target for node in self.nodes if node.operation is target.operation)

        def call(operation: keras.Operation, /, *args: Any, **kwargs: Any) -> Tensor:
            output = operation(*args, **kwargs)
            return hook(output) if operation is target.operation and next(is_target) else output

        return keras.models.clone_model(self._model, clone_function=lambda x: x, call_function=call)

    def reserve_name(self, name: str) -> str:
        """Returns a unique name. Nested models may repeat a layer name; a flat model may not."""
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        name = next(candidate for candidate in candidates if candidate not in self._names)
        self._names.add(name)
        return name

    def _convert_dtypes(self, config: Any) -> Any:
        return config

    def _is_shared(self, operation: keras.Operation) -> bool:
        return isinstance(operation, keras.Layer)

    def _create_input(self, tensor: Tensor) -> Tensor:
        name, dtype = self.reserve_name(tensor.name), self._convert_dtypes(tensor.dtype)
        return keras.Input(batch_shape=tensor.shape, dtype=dtype, name=name)

    def _trace(self, endpoints: Tensor, inputs: Tensor, is_inference: bool) -> Tensor:
        sentinel, outputs = keras.layers.Identity(), []

        def call(operation: keras.Operation, /, *args: Any, **kwargs: Any) -> Tensor:
            if operation is not sentinel:
                return self._trace_call(operation, args, kwargs, is_inference)
            outputs.extend(keras.tree.flatten(args))
            raise _StopTracing  # Only the traversal of `clone_model` is needed, not its result.

        with contextlib.suppress(_StopTracing):
            model = keras.Model(endpoints[0], sentinel(endpoints[1]))
            keras.models.clone_model(model, inputs, lambda x: x, call)
        if len(outputs) == 1:
            return outputs[0]
        return keras.tree.pack_sequence_as(endpoints[1], outputs)

    def _trace_call(
        self, operation: keras.Operation, args: Any, kwargs: Any, is_inference: bool
    ) -> Tensor:
        inputs = args[0] if args else next(iter(kwargs.values()), None)
        endpoints = _get_endpoints(operation)
        if endpoints and _get_ranks(inputs) == _get_ranks(endpoints[0]):
            tensors = map(self._cast_like, *map(keras.tree.flatten, (inputs, endpoints[0])))
            nested_inputs = keras.tree.pack_sequence_as(endpoints[0], list(tensors))
            is_inference |= kwargs.get("training") is False
            output = self._trace(endpoints, nested_inputs, is_inference)
        else:
            if is_inference and "training" in inspect.signature(operation.call).parameters:
                kwargs = {**kwargs, "training": False}
            if operation not in self._replacements:
                self._replacements[operation] = self._create_replacement(operation)
            output = self._replacements[operation](*args, **kwargs)
        self.nodes.append(Node(operation, inputs, output))
        return output

    def _cast_like(self, tensor: Tensor, reference: Tensor) -> Tensor:
        dtype = self._convert_dtypes(reference.dtype)
        if tensor.dtype == dtype:
            return tensor
        # `ops.cast` would choose a name that may not be unique.
        return Cast(dtype=dtype, name=self.reserve_name("cast"))(tensor)

    def _create_replacement(self, operation: keras.Operation) -> keras.Operation:
        name = self.reserve_name(operation.name)
        if self._is_shared(operation):
            return operation if name == operation.name else RenamedLayer(operation, name)
        try:
            replacement = type(operation).from_config(self._convert_dtypes(operation.get_config()))
        except (NotImplementedError, TypeError) as error:
            raise ValueError(
                f"Each layer of `model` must be serializable, but {operation.name!r} "
                f"({type(operation).__name__}) is not. Implement `get_config`, and register it and "
                "its sublayers with `keras.saving.register_keras_serializable`."
            ) from error
        replacement.name = name
        return replacement


@serializable
class Cast(keras.Layer):
    """Casts to the layer's dtype, as a nested model casts its input."""

    def call(self, inputs: Tensor) -> Tensor:
        return keras.ops.cast(inputs, self.compute_dtype)


class RenamedLayer(keras.Layer):
    """Calls a layer under another name."""

    def __init__(self, layer: keras.Layer, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.layer, self.supports_masking = layer, layer.supports_masking
        self.built = True

    def call(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self.layer(inputs, *args, **kwargs)


class _StopTracing(Exception):
    """Ends the traversal of `clone_model` before it builds a model."""


def _get_endpoints(model: keras.Operation) -> tuple[Tensor, ...] | None:
    """Returns the inputs and outputs of a Functional or Sequential model with no custom `call`."""
    if not isinstance(model, keras.Model) or not type(model).call.__module__.startswith("keras."):
        return None
    if isinstance(model, keras.Function):
        return model.input, model.output
    if isinstance(model, keras.Sequential) and hasattr(model, "outputs"):
        return tuple(x[0] if len(x) == 1 else x for x in (model.inputs, model.outputs))
    return None


def _trace_subclass(model: keras.Model) -> tuple[Tensor, Tensor]:
    """Runs `call` on a symbolic input. If that fails, the model remains one opaque node."""
    shape = (model.get_build_config() or {}).get("input_shape")
    if shape is None or not all(isinstance(size, int | None) for size in shape):
        raise ValueError(
            f"`model` must have a known input shape, but {model.name!r} has none. Call it on a "
            "batch first, or wrap it: `keras.Model(inputs, model(inputs))` with `keras.Input`s."
        )
    inputs = keras.Input(shape[1:])
    with contextlib.suppress(Exception):  # Each backend raises another type for symbolic tensors.
        traced = keras.Model(inputs, model.call(inputs))
        if set(map(id, traced.weights)) == set(map(id, model.weights)):
            return traced.input, traced.output
    return inputs, model(inputs)


def _get_ranks(tensors: Tensor) -> list[int]:
    return [len(tensor.shape) for tensor in keras.tree.flatten(tensors)]
