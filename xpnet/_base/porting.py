"""What to write in place of the parts of Keras that xpnet lacks."""

import inspect
import opcode
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from xpnet._base.arguments import suggestion

_BATCH = "Leave the batch out: write xpnet.Input(shape), and pass batch_size to fit."
_FOLDER = (
    "Read a folder with train, test = xpnet.data.ImageFolder.train_test(path, size=...), pass it "
    "to fit, and scale and augment with layers such as Rescaling and RandomFlip."
)

_ARGUMENTS = {
    "batch_input_shape": _BATCH,
    "data_format": "Channels always come last. If yours come first, begin with layers.Permute.",
    "decay": "Pass a schedule as learning_rate, such as xpnet.schedules.ExponentialDecay.",
    "dtype": "xpnet computes in float32. Leave it out.",
    "lr": "Write learning_rate=.",
    "mask_zero": "xpnet has no masking. Leave it out, and id 0 is learned like any other.",
    "nb_epoch": "Write epochs=.",
    "use_multiprocessing": "Leave it out: data is read ahead in threads.",
    "workers": "Leave it out: data is read ahead in threads.",
}

_NAMES = {
    "LSTM GRU SimpleRNN Bidirectional Attention MultiHeadAttention": (
        "It builds MLPs and CNNs. For sequences, use Conv1D and GlobalAveragePooling1D."
    ),
    "TimeDistributed": "Dense already acts on the last axis, so use it alone.",
    "StringLookup IntegerLookup CategoryEncoding": (
        "Set model.preprocessing = xpnet.data.TableEncoder.fit(table, target)."
    ),
    "ImageDataGenerator": _FOLDER,
    "lr": "Write learning_rate.",
    "experimental legacy": "Leave that part of the name out.",
    "model_to_dot": "xpnet.utils.plot_model draws the layers, and needs no Graphviz.",
    "model_from_json to_json": "model.save(path) holds the layers too; xpnet.load reads it.",
    "fit_generator": "fit takes a source of batches.",
    "predict_generator": "predict takes a source of batches.",
    "evaluate_generator": "evaluate takes a source of batches.",
    "export": "Use xpnet.interop.to_onnx(model, path).",
    "BackupAndRestore": "Pass fit checkpoint='a folder'. The same call then resumes.",
    "imdb reuters boston_housing california_housing": "xpnet.datasets.names() lists its data sets.",
}
_INSTEAD = {name: advice for names, advice in _NAMES.items() for name in names.split()}


def unknown_argument(owner: Callable[..., Any], name: str) -> TypeError:
    """Make the error for an argument that a class or a function lacks."""
    known = _arguments_of(owner) - {"self", name}
    hint = f" {_ARGUMENTS[name]}" if name in _ARGUMENTS else suggestion(name, known)
    hint = hint or f" It takes {', '.join(sorted(known))}."
    return TypeError(f"{owner.__name__} has no argument {name!r}.{hint}")


def _arguments_of(owner: Callable[..., Any]) -> set[str]:
    """Name what a function takes, or what a class takes or passes on to its bases."""
    functions = [owner]
    if isinstance(owner, type):
        functions = [vars(base)["__init__"] for base in owner.__mro__ if "__init__" in vars(base)]
    parameters = (p for each in functions for p in inspect.signature(each).parameters.values())
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def missing_from(module: Mapping[str, Any]) -> Callable[[str], NoReturn]:
    """Make the `__getattr__` of a module, given its globals."""

    def refuse(name: str) -> NoReturn:
        message = f"module {module['__name__']!r} has no attribute {name!r}."
        if name not in _INSTEAD:
            raise AttributeError(message + suggestion(name, module["__all__"]))
        # `from ... import` would put its own words in place of an AttributeError's.
        raise (ImportError if _is_importing() else AttributeError)(f"{message} {_INSTEAD[name]}")

    return refuse


def _is_importing() -> bool:
    """Tell whether the code that asked a module for a name is a `from ... import`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name == "__getattr__":
        frame = frame.f_back
    return frame.f_code.co_code[frame.f_lasti] == opcode.opmap["IMPORT_FROM"]


class Absent:
    """Stands in a class for a method of Keras's, to say what to use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._message = f"xpnet has no {name!r}. {_INSTEAD[name]}"

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(self._message)
