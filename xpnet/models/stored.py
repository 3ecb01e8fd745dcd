"""The part of a model that is saved and restored."""

from typing import TYPE_CHECKING, cast

from xpnet._base.arguments import flag
from xpnet._base.tracebacks import entry_point
from xpnet.models.network import Network
from xpnet.storage.atomic import PathLike
from xpnet.storage.overwriting import check_model_path

if TYPE_CHECKING:
    from xpnet.models.model import Model
    from xpnet.saving.state import State


class Stored(Network):
    """A network with the methods of `xpnet.saving`."""

    @entry_point
    def save(
        self,
        path: PathLike,
        *,
        include_optimizer: bool = True,
        partial: bool = False,
        overwrite: bool | None = None,
    ) -> None:
        """Write everything that `xpnet.load` needs to one safetensors file, whole or not at all.

        Without the optimizer's state the file is smaller, and further training starts it afresh.
        `partial` leaves out objects that no file can hold, which you must then keep yourself.
        `overwrite=None` replaces only empty files and xpnet's own, `True` any, and `False` none.
        """
        from xpnet.saving.files import save  # It builds on models, as all of saving does.

        options = flag(include_optimizer, "include_optimizer"), flag(partial, "partial")
        check_model_path(path, overwrite)
        save(cast("Model", self), path, *options)

    @entry_point
    def save_weights(self, path: PathLike, *, overwrite: bool | None = None) -> None:
        """Write the weights alone. Unlike `save`, this works whatever the layers hold."""
        from xpnet.saving.weights import save_weights

        check_model_path(path, overwrite)
        save_weights(self, path)

    @entry_point
    def load_weights(self, path: PathLike) -> None:
        """Take the weights, by position, from a file that `save_weights` or `save` wrote."""
        from xpnet.saving.weights import load_weights

        load_weights(self, path)

    def get_state(self, *, copy: bool = True) -> "State":
        """Return all that training changes, as `(arrays by name, values for JSON)`.

        Without `copy`, the arrays are good only until the next step.
        """
        from xpnet.saving.state import get_state

        return get_state(self, copy=copy)

    @entry_point
    def set_state(self, state: "State") -> None:
        """Go back to a state of this model, or of one that was made in the same way."""
        from xpnet.saving.state import set_state

        set_state(self, state)

    def outline(self) -> dict[str, str]:
        """Describe the layers and the compile settings in text, to compare with another model's."""
        from xpnet.saving.outline import outline

        return outline(self)
