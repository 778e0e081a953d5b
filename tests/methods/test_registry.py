import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from keras_osr import layers, losses, methods
from keras_osr.methods.recipe_hash import describe_recipe

# Section 1 of the papers' code: the head and the loss of each baseline.
BASELINES = {
    "msp": ("Dense", losses.GvMFSL),
    "mls": ("Dense", losses.GvMFSL),
    "gcpl": (layers.EuclideanPrototypes.__name__, losses.GCPL),
    "slcpl": (layers.EuclideanPrototypes.__name__, losses.GCPL),
    "rpl": (layers.ReciprocalPoints.__name__, losses.RPL),
    "arpl": (layers.ReciprocalPoints.__name__, losses.ARPL),
}


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_builds_its_head_and_loss_with_and_without_cd_loss(name, dense_encoder):
    def build(name):
        stage = methods.Stage(name, np.zeros((3, 8, 8, 1)), np.arange(3), 1, 3, 0, 0)
        method = methods.Method(methods.get(name), dense_encoder, [], stage, itertools.count())
        ((_, model),) = method.build_stages()
        return type(method.head[-1]).__name__, model.loss

    (head, loss), (cd_head, cd_loss) = build(name), build(f"{name}+cd")
    assert (head, type(loss)) == (cd_head, type(cd_loss.base)) == BASELINES[name]
    assert (type(cd_loss), cd_loss.weight) == (losses.CDLoss, 1)


def test_unset_optional_fields_are_absent_from_description():
    directory = Path(__file__).parents[2] / "benchmarks" / "results" / "papers" / "mnist"
    results = [json.loads(path.read_text()) for path in directory.glob("arpl-split0-*")]
    saved = [result["settings"]["recipe"] for result in results]
    assert describe_recipe(methods.get("arpl", "mnist")) in saved
    assert describe_recipe(methods.get("compass", "mnist"))["turns"] is True


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("SpHOR", {}, "Did you mean 'sphor'"),
        ("sphor", {"mix_up": False}, "Did you mean 'mixup'"),
        ("arpl", {"label_smoothing": 0.1}, "`label_smoothing` must be 0 with head='arpl'"),
        ("arpl", {"turns": True}, "`turns` requires head='linear'"),
    ],
)
def test_invalid_settings_raise(name, overrides, message):
    with pytest.raises(ValueError, match=message):
        methods.get(name, **overrides)


def test_register_rejects_built_in_name():
    with pytest.raises(ValueError, match="must not name a built-in method"):
        methods.register(methods.Recipe("sphor"))
