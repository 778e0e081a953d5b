"""From labeled data to a calibrated recognizer, in one call."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from keras_osr import methods, scorers
from keras_osr._core.duplicates import compute_descriptors
from keras_osr._core.sampling import sample_with_all_classes
from keras_osr._core.types import Data
from keras_osr._pipeline import modes
from keras_osr._pipeline.calibration_split import check_sample_count, split_calibration_set
from keras_osr._pipeline.cross_validation import HeldOutResults
from keras_osr._pipeline.labeled_dataset import Groups, LabeledDataset
from keras_osr._pipeline.plan import EncoderLike, resolve_plan
from keras_osr._pipeline.summary import TrainingSummary, count_class_results, find_atypical_classes
from keras_osr._pipeline.transfer import compute_features
from keras_osr.methods.runner import RunOptions
from keras_osr.models import Recognizer
from keras_osr.models.extraction import extract_embeddings
from keras_osr.scorers.registry import ScorerLike
from keras_osr.thresholds import Conformal
from keras_osr_runtime.types import StrPath
from keras_osr_runtime.validation import check_integer

_MAX_REFERENCE_SIZE = 4000


def train(
    x: Data | StrPath,
    y: ArrayLike | None = None,
    *,
    groups: Groups = None,
    method: str | methods.Recipe | None = None,
    encoder: EncoderLike = "auto",
    fine_tune: bool | None = None,
    scorer: ScorerLike = "auto",
    epochs: int | None = None,
    accept_rate: float = 0.95,
    confidence: float | None = None,
    image_size: int | None = None,
    seed: int = 0,
    checkpoint_dir: StrPath | None = None,
    verbose: int = 1,
) -> Recognizer:
    """Trains a classifier, and calibrates its threshold.

    On vectors or a frozen encoder, the model is fitted on every sample, and the threshold on their
    cross-validated scores. With `confidence`, or if the encoder trains, a fifth of the samples is
    held out for the threshold. Near-duplicates stay on one side of every split.

    Args:
        x: A directory with one subdirectory of images for each class; an array of images, of
            shape `(num_samples, height, width, channels)` and from 0 to 255; an array of vectors,
            of shape `(num_samples, num_features)`; or a dataset of `(inputs, labels)` batches,
            which is read into memory.
        y: For arrays: strings or integers of shape `(num_samples,)`, or one-hot rows. Samples
            labeled -1 or "unknown" are skipped.
        groups: One value per sample, such as a patient or a session, of shape `(num_samples,)`.
            Samples with equal values are treated as near-duplicates. For image files, it may be a
            function from a file's `Path` to its value.
        method: A name in `methods.NAMES`, a registered name or a `Recipe`. By default,
            `methods.DEFAULT`.
        encoder: "compact" or "vgg32", which train from scratch; any source that
            `encoders.load_pretrained` takes; or None for vectors. "auto" is DINOv2-small for image
            files, "compact" for arrays of images, and None for vectors.
        fine_tune: True also trains a pretrained encoder, at a low learning rate; False freezes it.
            By default it is frozen, except that a Keras model with trainable weights trains as if
            from scratch.
        scorer: As for `Recognizer`. "auto" selects one by leave-classes-out cross-validation on
            a frozen encoder, and is otherwise the method's scorer. It also rejects outliers.
        epochs: By default, the method's. A linear probe on a frozen encoder has none.
        accept_rate: The fraction of new known inputs to accept.
        confidence: The probability that this one calibration reaches `accept_rate`.
        image_size: The height and width at which a directory's images are read. By default, the
            encoder's.
        seed: Seeds the calibration split, the initial weights and the batches.
        checkpoint_dir: A rerun with the same data and settings resumes from this directory.
        verbose: 0 hides the progress bars, which go to stderr.

    Returns:
        A calibrated recognizer. Its `training_summary` says what to expect of it.

    Raises:
        ValueError: If an argument is invalid, an image cannot be decoded, or there are too few
            samples for `accept_rate`. These are raised before training starts.
        ImportError: If the encoder requires the `pretrained` extra, and it is not installed.

    Examples:
        >>> y = np.repeat(["ash", "elm", "oak"], 40)
        >>> x = np.random.default_rng(0).normal(np.eye(8)[np.arange(120) // 40] * 9)
        >>> recognizer = train(x, y, scorer="mahalanobis", verbose=0)
        >>> recognizer.recognize(np.eye(8)[[1, 7]] * 9).names
        array(['elm', 'unknown'], dtype=object)
    """
    threshold = Conformal(accept_rate, confidence=confidence)
    options = RunOptions(check_integer("seed", seed, minimum=0), checkpoint_dir, verbose)
    dataset, plan = resolve_plan(
        x, y, groups, method, encoder, fine_tune, scorer, epochs, image_size, options
    )
    # Only an independent calibration set supports a statement with a confidence.
    is_split = confidence is not None or not plan.supports_cross_validation

    def split_dataset(dataset: LabeledDataset) -> tuple[np.ndarray, np.ndarray]:
        if is_split:
            return split_calibration_set(dataset, threshold, seed)
        check_sample_count(dataset, threshold)
        return np.arange(len(dataset.labels)), np.arange(0)

    dataset, features = dataset.validate_and_group(verbose), np.empty((len(dataset.labels), 0))
    indices, held_out_indices = split_dataset(dataset)  # It raises before the encoder runs.
    if plan.mode != "from_scratch":
        features = compute_features(plan.encoder, dataset, options)
        if plan.encoder is not None:
            dataset = dataset.group_near_duplicates(compute_descriptors(features), are_images=False)
            indices, held_out_indices = split_dataset(dataset)

    training, results = dataset.select(indices) if is_split else dataset, None
    if plan.mode == "from_scratch":
        recognizer = modes.train_from_scratch(plan, training)
    elif plan.mode == "fine_tune":
        recognizer = modes.fine_tune_encoder(plan, training, features[indices])
    else:
        recognizer, results = modes.train_on_frozen_encoder(plan, training, features[indices])
    if is_split or results is None:
        results = _score_held_out(recognizer, dataset.select(held_out_indices), verbose)

    scores = results.scores[~np.isnan(results.scores)]
    recognizer.calibrate_on_scores(_iterate_reference_inputs(dataset), scores, threshold)
    threshold.adapt(scores)
    class_results = count_class_results(results, threshold.values[0], dataset.class_names)
    labels = dataset.labels[dataset.representatives]
    recognizer.training_summary = TrainingSummary(
        num_trained=len(indices),
        num_near_duplicates=len(dataset.labels) - len(labels),
        accept_rate=accept_rate,
        confidence=confidence,
        accepted_range=threshold.accepted_range(len(scores)) if is_split else None,
        scorer=scorers.get_name(recognizer.scorer),
        class_results=class_results,
        atypical_classes=find_atypical_classes(class_results, labels),
        unit_name=dataset.unit_name,
    )
    return recognizer


def _score_held_out(
    recognizer: Recognizer, dataset: LabeledDataset, verbose: int
) -> HeldOutResults:
    batches = dataset.iterate_batches("Calibrating", verbose)
    embeddings = extract_embeddings(recognizer.network, batches)
    scores = recognizer.scorer.score_embeddings(embeddings)
    if np.isnan(scores).any():
        raise ValueError("The trained model's scores must be finite. Received: NaN. Rescale `x`.")
    return HeldOutResults(
        embeddings.labels, scores, 1.0 * (embeddings.predictions == embeddings.labels)
    )


def _iterate_reference_inputs(dataset: LabeledDataset) -> Iterator[np.ndarray]:
    """Yields the inputs that define what an outlier is. Decoding them all again would be slow."""
    indices = sample_with_all_classes(dataset.labels, _MAX_REFERENCE_SIZE, np.random.default_rng(0))
    for inputs, _ in dataset.select(indices).iterate_batches("Calibrating", verbose=0):
        yield inputs
