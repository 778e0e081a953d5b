"""The base class of layers whose weights are created by `adapt`."""

from typing import Any, ClassVar, Self, TypeAlias

import keras
import numpy as np

from keras_osr._core.types import KerasConfig

State: TypeAlias = dict[str, Any]
"""Fitted state by attribute name. An `int` is stored in the config, all else as a weight."""


class FittedLayer(keras.layers.Layer):
    """A float32 layer that stores its fitted state as non-trainable weights.

    Saved files contain the state's names and match weights in sorted name order, so a name must
    never change.

    Args:
        state: The initial state, which loading a file overwrites.
        **kwargs: Arguments of `keras.layers.Layer`. `dtype` is ignored.
    """

    needs_adapt = True
    settings: ClassVar[tuple[str, ...]] = ()
    """The constructor's parameters. Each is stored in the attribute of the same name."""
    _layout_key = "state_layout"

    def __init__(self, state: State, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.built = True  # `build` would lock the layer before `adapt` creates the weights.
        self._layout: KerasConfig = {}
        self.set_state(state)

    @property
    def is_adapted(self) -> bool:
        """Whether the layer is fitted, or requires no fitting."""
        return bool(self._layout) or not self.needs_adapt

    def set_state(self, state: State) -> None:
        """Replaces the fitted state. Existing weights are reused if no shape changes.

        Args:
            state: Arrays and integers by attribute name.
        """
        layout = {
            name: value if isinstance(value, int) else list(np.shape(value))
            for name, value in sorted(state.items())
        }
        reuses_weights = _get_shapes(layout) == _get_shapes(self._layout)
        if not reuses_weights:
            for name in _get_shapes(self._layout):
                delattr(self, name)
        for name in layout:
            value = state[name]
            if isinstance(value, int):
                setattr(self, name, value)
            elif reuses_weights:
                getattr(self, name).assign(np.asarray(value, np.float32))
            else:
                setattr(self, name, self._add_constant(name, np.asarray(value, np.float32)))
        self._layout = layout

    def clone_unfitted(self, **overrides: object) -> Self:
        """Copies the layer without its fitted state.

        Args:
            **overrides: Config entries to replace.

        Returns:
            A new, unfitted layer with the same settings.
        """
        return self.from_config(
            self.get_config() | {"name": None, self._layout_key: None} | overrides
        )

    def get_config(self) -> KerasConfig:
        settings = {name: getattr(self, name) for name in self.settings}
        layout = {**self._layout, **_get_shapes(self._layout)}  # Untracked copies.
        return {**super().get_config(), **settings, self._layout_key: layout}

    def _add_constant(self, name: str, value: np.ndarray) -> keras.Variable:
        return self.add_weight(value.shape, lambda shape, dtype: value, trainable=False, name=name)

    def _check_adapted(self) -> None:
        if not self.is_adapted:
            raise RuntimeError(f"This {type(self).__name__} is not fitted. Call `adapt` first.")


def _get_shapes(layout: KerasConfig) -> KerasConfig:
    return {name: list(entry) for name, entry in layout.items() if not isinstance(entry, int)}
