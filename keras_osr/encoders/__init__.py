"""Networks that map images to features."""

from keras_osr.encoders.pretrained import DEFAULT_PRETRAINED, load_pretrained
from keras_osr.encoders.scratch import FROM_SCRATCH, compact, vgg32

__all__ = ["DEFAULT_PRETRAINED", "FROM_SCRATCH", "compact", "load_pretrained", "vgg32"]
