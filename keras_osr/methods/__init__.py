"""Methods as recipes, and the runner that trains them."""

from keras_osr._training.optimizers import Optimization
from keras_osr._training.schedules import SCHEDULES
from keras_osr._training.stage import Stage
from keras_osr.methods.baselines import DATASETS
from keras_osr.methods.heads import HEADS
from keras_osr.methods.method import Method
from keras_osr.methods.recipe import Recipe
from keras_osr.methods.registry import DEFAULT, NAMES, get, register
from keras_osr.methods.runner import run

__all__ = [
    "DATASETS",
    "DEFAULT",
    "HEADS",
    "NAMES",
    "SCHEDULES",
    "Method",
    "Optimization",
    "Recipe",
    "Stage",
    "get",
    "register",
    "run",
]
