"""Type aliases that need no Keras."""

import os
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]

Label: TypeAlias = str | int | float
"""A class name as the user wrote it."""
