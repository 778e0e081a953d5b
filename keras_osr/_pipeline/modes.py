"""One function for each training mode. Each returns an adapted, uncalibrated recognizer."""

import keras
import numpy as np

from keras_osr import scorers
from keras_osr._core.keras_compat import flatten_layers
from keras_osr._pipeline.cross_validation import HeldOutResults, fit_and_cross_validate
from keras_osr._pipeline.labeled_dataset import LabeledDataset
from keras_osr._pipeline.plan import TrainingPlan
from keras_osr._pipeline.rare_classes import oversample_rare_classes
from keras_osr._pipeline.scorer_selection import select_scorer
from keras_osr._pipeline.transfer import fit_head
from keras_osr.methods import Method
from keras_osr.methods.runner import fit_method
from keras_osr.models import Recognizer, find_outputs
from keras_osr.models.extraction import extract_embeddings


def train_from_scratch(plan: TrainingPlan, dataset: LabeledDataset) -> Recognizer:
    training = _oversample(dataset)
    x = training.decode_to_memmap(plan.options.verbose)
    method = fit_method(plan.recipe, x, training.labels, plan.encoder, plan.options)
    return _build_recognizer(method, plan, dataset)


def fine_tune_encoder(
    plan: TrainingPlan, dataset: LabeledDataset, features: np.ndarray
) -> Recognizer:
    encoder: keras.Model = plan.encoder
    # The head is fitted first: the gradients of a random one would distort the encoder's features.
    _, head = fit_head(plan, features, dataset.labels)
    for layer in flatten_layers(encoder):  # A few images would skew a normalization's statistics.
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    training = _oversample(dataset)
    method = fit_method(plan.recipe, training.x, training.labels, encoder, plan.options, head)
    return _build_recognizer(method, plan, dataset)


def train_on_frozen_encoder(
    plan: TrainingPlan, dataset: LabeledDataset, features: np.ndarray
) -> tuple[Recognizer, HeldOutResults | None]:
    """Also returns cross-validated results, if the plan supports them."""
    encoder: keras.Model | None = plan.encoder
    head, _ = fit_head(plan, features, dataset.labels)
    outputs = find_outputs(head)  # Adapting on the features saves a second pass of the encoder.
    embeddings = extract_embeddings(outputs.network, features, dataset.labels, 1024)
    indices = dataset.representatives
    scorer = plan.scorer or select_scorer(
        features[indices], dataset.labels[indices], plan.head_recipe is None, plan.options.seed
    )
    model = head if encoder is None else keras.Model(encoder.input, head(encoder.output))
    recognizer = Recognizer(model, scorer, dataset.class_names, reject_outliers=not plan.scorer)
    embeddings = embeddings[~dataset.is_copy]
    if not plan.supports_cross_validation:
        recognizer.scorer.adapt([embeddings], outputs.linear_head)
        return recognizer, None
    results = fit_and_cross_validate(
        recognizer.scorer, embeddings, dataset, outputs.linear_head, plan
    )
    return recognizer, results


def _oversample(dataset: LabeledDataset) -> LabeledDataset:
    indices = oversample_rare_classes(dataset.labels)
    return dataset.select(indices) if len(indices) > len(dataset.labels) else dataset


def _build_recognizer(method: Method, plan: TrainingPlan, dataset: LabeledDataset) -> Recognizer:
    scorer = plan.scorer or scorers.get(plan.recipe.scorer)
    # The recipe's feature layer was chosen for the recipe's scorer.
    layer = plan.recipe.feature_layer if scorers.get_name(scorer) == plan.recipe.scorer else None
    model, names = method.build_inference_model(), dataset.class_names
    recognizer = Recognizer(model, scorer, names, layer, reject_outliers=not plan.scorer)
    return recognizer.adapt(dataset.iterate_batches("Adapting", plan.options.verbose))
