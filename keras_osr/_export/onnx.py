"""Converts a model to ONNX on any backend, and verifies the result."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_osr._core.batching import make_random_batch
from keras_osr._core.types import Tensor


def write_onnx(model: keras.Model, specs: Tensor, path: Path) -> None:
    import onnx
    import onnxruntime

    inputs = make_random_batch(specs, max_value=1)
    expected = keras.ops.convert_to_numpy(model(inputs)["score"])  # jax2onnx also needs this call.
    if keras.backend.backend() == "tensorflow":
        exported = _convert_from_tensorflow(model, specs)
    else:
        model.export(str(path), "onnx", verbose=False, input_signature=[specs])
        exported = onnx.load(path)
    # Each backend's exporter names the outputs differently.
    for output in exported.graph.output:
        name = "score" if output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT else "label"
        if output.name != name:
            exported.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
            output.name = name
    onnx.save(exported, path)

    # A converter can succeed and still write a file that does not run.
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [spec.name for spec in keras.tree.flatten(specs)]
    (scores,) = session.run(["score"], dict(zip(names, keras.tree.flatten(inputs), strict=True)))
    # The tolerance allows for a GPU's reduced precision.
    if not np.allclose(scores, expected, rtol=0.05, atol=0.05, equal_nan=True):
        raise ValueError(f"The converted model returns scores {scores}. Expected: {expected}.")


def _convert_from_tensorflow(model: keras.Model, specs: Tensor) -> Any:
    import onnx
    import tensorflow as tf
    import tf2onnx

    signature = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), specs)
    function = tf.function(lambda inputs: model(inputs))
    handlers: dict[str, Any] = {"Erfc": (_convert_erfc, [])}
    exported, _ = tf2onnx.convert.from_function(function, [signature], custom_op_handlers=handlers)
    # tf2onnx turns captured tensors, such as the mean of a Normalization layer, into inputs.
    captures = function.get_concrete_function(signature).graph.captures
    constants = {placeholder.name: tensor for tensor, placeholder in captures}
    for entry in [entry for entry in exported.graph.input if entry.name in constants]:
        exported.graph.input.remove(entry)
        constant = onnx.numpy_helper.from_array(constants[entry.name].numpy(), entry.name)
        exported.graph.initializer.append(constant)
    return exported


def _convert_erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow's GELU, and thus every transformer, uses erfc. ONNX has only erf."""
    one = graph.make_const(f"{node.name}/one", np.array(1, "float32"))
    erf = graph.make_node("Erf", list(node.input))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
