"""Layers that are a plain function."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from xpnet.graph import recording
from xpnet.layers.base import Layer, LayerOptions


class Identity(Layer):
    """Pass the input on."""

    def call(self, x: Any) -> Any:
        return x


class Lambda(Layer):
    """Apply `function(x, **arguments)`, which is Array API code without weights of its own."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        arguments: Mapping[str, Any] | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        if not callable(function):
            raise TypeError(f"Lambda takes a function, such as lambda x: x * 2, not {function!r}.")
        self.function, self.arguments = function, dict(arguments or {})

    def call(self, x: Any) -> Any:
        recording.note_users_code()
        return self.function(x, **self.arguments)
