"""Loads the MODEL argument."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_osr import Recognizer


def load_recognizer(path: Path) -> "Recognizer":
    """Loads a calibrated recognizer. Raises `ValueError` for any other file."""
    import keras

    from keras_osr import Recognizer

    try:
        recognizer = keras.saving.load_model(path, compile=False)
    except Exception as error:  # A corrupt archive can raise any exception type.
        reason = str(error).strip().rpartition("\n")[2][:300] or repr(error)
        cause: BaseException = error
        while cause.__context__ and not isinstance(cause, ModuleNotFoundError):
            cause = cause.__context__
        if isinstance(cause, ModuleNotFoundError) and str(cause.name).startswith("keras_hub"):
            reason = "it needs keras-hub. In keras-osr's source, run `pip install '.[pretrained]'`."
        raise ValueError(f"Cannot load the model {path}: {reason}") from error
    if not isinstance(recognizer, Recognizer):
        raise ValueError(
            f"MODEL must contain a Recognizer. Received: a {type(recognizer).__name__} in {path}. "
            "Run `keras-osr train`, or wrap the model in `keras_osr.Recognizer` and calibrate it."
        )
    if recognizer.threshold is None:
        raise ValueError(f"{path} has no threshold. Call `calibrate` on it, and save it again.")
    return recognizer
