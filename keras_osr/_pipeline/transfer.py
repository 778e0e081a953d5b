"""Features of a pretrained encoder, and a head fitted on them."""

import hashlib
from pathlib import Path

import keras
import numpy as np

from keras_osr._core.batching import predict_all
from keras_osr._pipeline.labeled_dataset import LabeledDataset
from keras_osr._pipeline.linear_probe import solve_linear_head
from keras_osr._pipeline.plan import TrainingPlan
from keras_osr._pipeline.rare_classes import oversample_rare_classes
from keras_osr.methods.method import stack_layers
from keras_osr.methods.runner import RunOptions, fit_method
from keras_osr_runtime.atomic_write import write_atomically


def compute_features(
    encoder: keras.Model | None, dataset: LabeledDataset, options: RunOptions
) -> np.ndarray:
    """Returns (N, D) features. With a `checkpoint_dir`, a rerun reads those already computed."""
    if encoder is None:
        return np.asarray(dataset.x, "float32")
    encoder_hash, chunks = hashlib.sha256(), list[np.ndarray]()
    for batch, _ in dataset.iterate_batches("Embedding", options.verbose):
        if options.checkpoint_dir is None:
            chunks.append(predict_all(encoder, batch, batch_size=len(batch))[0])
            continue
        if not chunks:  # An output distinguishes encoders that differ in layers without weights.
            for array in (*encoder.get_weights(), predict_all(encoder, batch[:1])[0]):
                encoder_hash.update(array.tobytes())
        key = hashlib.sha256(encoder_hash.digest() + batch.tobytes()).hexdigest()[:32]
        path = Path(options.checkpoint_dir) / "features" / f"{key}.npy"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, predict_all(encoder, batch, batch_size=len(batch))[0])
        chunks.append(np.load(path))
    return np.concatenate(chunks, dtype="float32")


def fit_head(
    plan: TrainingPlan, features: np.ndarray, labels: np.ndarray
) -> tuple[keras.Model, list[keras.Layer]]:
    """Returns a model from features to logits, and the layers that fine-tuning continues from."""
    if plan.head_recipe is None:
        kernel, bias = solve_linear_head(features, labels)
        dense = keras.layers.Dense(len(bias), kernel_initializer="zeros", dtype="float32")
        model = stack_layers(features.shape, dense, name="head")
        dense.set_weights([kernel, bias])
        return model, [dense]
    # The recipes' learning rates assume features of about unit variance.
    scale = float(1 / (np.sqrt(np.square(features).mean(dtype=float)) or 1.0))
    rescaling = keras.layers.Rescaling(scale, dtype="float32")
    indices = oversample_rare_classes(labels)
    x, y = scale * features[indices], labels[indices]
    method = fit_method(plan.head_recipe, x, y, None, plan.options)
    model = stack_layers(features.shape, rescaling, method.build_inference_model(), name="head")
    return model, [rescaling, *method.head]
