"""Scorers by name."""

from collections.abc import Sequence
from typing import TypeAlias

from keras_osr.scorers import features, gated, gaussian, kernel, logits, neighbors, openmax
from keras_osr.scorers.base import Scorer
from keras_osr.scorers.combination import Combination
from keras_osr_runtime.validation import check_choice

ScorerLike: TypeAlias = str | Scorer | Sequence[str | Scorer]

_CLASSES: dict[str, type[Scorer]] = {
    "max_softmax": logits.MaxSoftmax,
    "max_logit": logits.MaxLogit,
    "energy": logits.Energy,
    "gen": logits.GEN,
    "feature_norm": features.FeatureNorm,
    "knn": neighbors.KNN,
    "mahalanobis": gaussian.Mahalanobis,
    "relative_mahalanobis": gaussian.RelativeMahalanobis,
    "vim": features.ViM,
    "react": features.ReAct,
    "scale": features.SCALE,
    "nnguide": neighbors.NNGuide,
    "fdbd": features.FDBD,
    "openmax": openmax.OpenMax,
    "gaussian_process": kernel.GaussianProcess,
    "gated_neighbor": gated.GatedNeighbor,
}

NAMES = tuple(_CLASSES)
"""The names of the built-in scorers."""
DEFAULT = "gen"
"""The name of the scorer that `Recognizer` uses by default."""


def get(scorer: ScorerLike) -> Scorer:
    """Returns a new, unfitted scorer.

    Args:
        scorer: A name from `NAMES`, or a scorer whose settings are copied. A list of these, or
            names joined by "+", builds their `Combination`.

    Returns:
        A scorer that shares no state with the argument.

    Raises:
        ValueError: If a name is not in `NAMES`.

    Examples:
        >>> get_name(get(["max_logit", neighbors.KNN(num_neighbors=5)]))
        'max_logit+knn'
    """
    if isinstance(scorer, Scorer):
        return scorer.clone_unfitted()
    if isinstance(scorer, str) and "+" in scorer:
        scorer = [name.strip() for name in scorer.split("+")]
    if isinstance(scorer, list | tuple) and scorer:
        members = [get(member) for member in scorer]
        return Combination(members) if len(members) > 1 else members[0]
    return _CLASSES[check_choice("scorer", scorer, NAMES)]()


def get_name(scorer: Scorer) -> str:
    """Returns the name of a scorer.

    Args:
        scorer: Any scorer.

    Returns:
        The name that `get` accepts for a built-in scorer, and otherwise the class name.
    """
    if isinstance(scorer, Combination):
        return "+".join(map(get_name, scorer.scorers))
    names = {cls: name for name, cls in _CLASSES.items()}
    return names.get(type(scorer), type(scorer).__name__)
