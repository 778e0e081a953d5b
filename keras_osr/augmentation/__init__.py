"""Per-sample augmentation that runs inside a compiled training step, or in `tf.data`."""

from keras_osr.augmentation.geometric import Flip, PadCrop
from keras_osr.augmentation.mixup import MixUp
from keras_osr.augmentation.rand_augment import RandAugment

__all__ = ["Flip", "MixUp", "PadCrop", "RandAugment"]
