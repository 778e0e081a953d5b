"""Losses that accept integer, one-hot or soft labels, and mask the label -1."""

from keras_osr.losses.cd_loss import CDLoss
from keras_osr.losses.gvmfsl import GvMFSL
from keras_osr.losses.open_set_loss import OpenSetLoss
from keras_osr.losses.point_losses import ARPL, GCPL, RPL

__all__ = ["ARPL", "GCPL", "RPL", "CDLoss", "GvMFSL", "OpenSetLoss"]
