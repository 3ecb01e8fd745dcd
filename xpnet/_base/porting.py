"""What to write in place of the parts of Keras that xpnet lacks."""

import fnmatch
import inspect
import opcode
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from xpnet._base.arguments import suggestion

_ARGUMENTS = {
    "batch_input_shape": "Begin with xpnet.Input(shape), or Input(batch_shape=...) if stateful.",
    "data_format": "Channels always come last. If yours come first, begin with layers.Permute.",
    "decay": "Pass a schedule as learning_rate, such as xpnet.schedules.ExponentialDecay.",
    "dtype": "xpnet computes in float32. Leave it out.",
    "lr": "Write learning_rate=.",
    "nb_epoch": "Write epochs=.",
    "use_multiprocessing": "Leave it out: data is read ahead in threads.",
    "workers": "Leave it out: data is read ahead in threads.",
}

# Patterns of names, of any module. The first that matches holds.
_NAMES = {
    "ConvLSTM?D": "Write its step as a cell of your own, and run that with layers.RNN.",
    "CuDNNLSTM CuDNNGRU": "Use LSTM or GRU.",
    "Discretization Hashing FeatureSpace": (
        "Set model.preprocessing = xpnet.data.TableEncoder.fit(table, target)."
    ),
    "Adaptive*Pooling?D": "Call ops.adaptive_average_pool or ops.adaptive_max_pool in a Lambda.",
    "GroupQueryAttention": "Use MultiHeadAttention, or call ops.dot_product_attention.",
    "Pipeline": "Put the layers in a Sequential.",
    "AugMix CutMix MixUp RandAugment RandomErasing RandomShear RandomSharpness": (
        "Augment with RandomFlip, RandomRotation, RandomColorJitter and the like, or with a layer "
        "of your own."
    ),
    "InputSpec": "Leave it out, and check the shape in build.",
    "smart_resize": "Use layers.Resizing(height, width, crop_to_aspect_ratio=True).",
    "ConvNeXt* EfficientNet* Inception* MobileNet MobileNetV3* NASNet* ResNet101 ResNet152 "
    "convnext efficientnet* inception_* mobilenet mobilenet_v3 nasnet": (
        "Save that network with Keras, and read the file with xpnet.interop.from_keras."
    ),
    "resnet50": "applications.ResNet50 takes RGB from 0 to 255 as it is, and gives logits.",
    "mixed_precision dtype_policies": _ARGUMENTS["dtype"],
    "distribution": "Start the script with mpiexec, and pass fit distributed=True.",
    "wrappers": "xpnet.sklearn has estimators for scikit-learn.",
    "Adafactor Ftrl Lamb Muon ScheduleFreeAdamW": "Use AdamW, or subclass Optimizer.",
    "update_step": "An optimizer defines `update`, which returns the new weight and its state.",
    "lr": "Write learning_rate.",
    "experimental legacy": "Leave that part of the name out.",
    "SparseCategoricalFocalCrossentropy": "CategoricalFocalCrossentropy also takes class indices.",
    "OneHotIoU": "Use IoU with sparse_y_true=False and sparse_y_pred=False.",
    "*AtPrecision *AtRecall *AtSensitivity *AtSpecificity": (
        "Pass the result of predict to scikit-learn's precision_recall_curve or roc_curve."
    ),
    "model_to_dot": "xpnet.utils.plot_model draws the layers, and needs no Graphviz.",
    "model_from_json to_json": "model.save(path) holds the layers too; xpnet.load reads it.",
    "CustomObjectScope custom_object_scope get_custom_objects": (
        "Pass load_model custom_objects=, or use @register_keras_serializable()."
    ),
    "compiled_loss": "Call self.compute_loss(x, y, y_pred, sample_weight), which adds penalties.",
    "compiled_metrics": "Call self.compute_metrics(x, y, y_pred, sample_weight), which gives logs.",
    "fit_generator": "fit takes a source of batches.",
    "predict_generator": "predict takes a source of batches.",
    "evaluate_generator": "evaluate takes a source of batches.",
    "export": "Use xpnet.interop.to_onnx(model, path).",
    "BackupAndRestore": "Pass fit checkpoint='a folder'. The same call then resumes.",
    "SwapEMAWeights": "Leave it out: with use_ema=True, fit validates the averages.",
    "ProgbarLogger": "Leave it out: fit shows its progress unless verbose=0.",
    "associative_scan while_loop": "Use ops.scan, with a fixed number of steps.",
    "angle conj conjugate eig imag isreal polar real view_as_complex view_as_real": (
        "xpnet has no complex numbers."
    ),
    "istft stft": "Cut the signal up with ops.extract_sequences, and use ops.rfft and ops.irfft.",
    "custom_gradient": "Write y + ops.stop_gradient(value - y), which has the gradient of y.",
    "CTC ctc ctc_decode ctc_loss": "It has no functions for sequence models.",
    "grad jvp": "Use xpnet.grad.",
    "histogram unique": "Compute it with NumPy, outside the model.",
    "rearrange": "Use ops.reshape and ops.transpose.",
}


def instead_of(name: str) -> str | None:
    """Return what to use in place of a name that Keras has, if that is known."""
    for patterns, advice in _NAMES.items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split()):
            return advice
    return None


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
        advice = None if name.startswith("_") else instead_of(name)
        if advice is None:
            raise AttributeError(message + suggestion(name, module["__all__"]))
        # `from ... import` would put its own words in place of an AttributeError's.
        raise (ImportError if _is_importing() else AttributeError)(f"{message} {advice}")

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
        self._message = f"xpnet has no {name!r}. {instead_of(name)}"

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(self._message)
