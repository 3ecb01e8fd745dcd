"""Which of a file's constants are learned parameters.

ONNX does not say. PyTorch's dynamo exporter leaves notes that do. Otherwise the evidence is where
a tensor is stored, how it is used, what it holds and what it is called. The rest is a guess.
"""

import collections
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from xpnet._base.arguments import suggestion
from xpnet.errors import ModelFileError
from xpnet.interop.onnx.reading.files import RECURRENT, OnnxGraph, Step
from xpnet.interop.onnx.reading.operators.loops import START

VIEWS = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm")
_PRODUCTS = (*_WITH_BIAS, "MatMul", "Einsum")
# The inputs that hold a layer's weights.
_WEIGHTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "LayerNormalization"), (1, 2)),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), (1, 2)),
    **dict.fromkeys(("Gemm", "MatMul", "Einsum"), (0, 1, 2)),
    **dict.fromkeys(("PRelu", "RMSNormalization"), (1,)),
    **dict.fromkeys(RECURRENT, (1, 2, 3, 7)),
}
# How many of an operator's first inputs get a gradient, unless all do. The others are settings.
_WITH_GRADIENT = {
    **dict.fromkeys(("Resize", "Upsample", "Pad", "CastLike"), 1),
    **dict.fromkeys(("Dropout", "BatchNormalization"), 1),
    **dict.fromkeys(("Shape", "Size", "EyeLike", "Range", "OneHot", "ArgMax", "ArgMin"), 0),
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"), 0),
    **dict.fromkeys(("IsNaN", "IsInf", "Floor", "Ceil", "Round", "Sign", "Hardmax"), 0),
}
_FLOATS = (1, 10, 11)  # ONNX's numbers for those element types.
# PyTorch names a tensor after its attribute, and Keras and xpnet after its layer.
_LEARNED_NAME = re.compile(
    r"(^|[./])((in_proj_|[qkv]_proj_)?(weight|bias)|(weight|bias)_(ih|hh)(_l\d+(_reverse)?)?"
    r"|gamma(_?[12])?|beta|(cls|class)_token|pos_embed(ding)?|position_embeddings|layer_scale(_parameter)?|lambda1)"
    r"(:\d+)?$"
)
_SIMILAR_NAME = re.compile(
    r"(weight|bias|kernel|gamma|beta|token|embed|layer_?scale|lambda)[^./]*$"
)
_LEARNED_LAYER = re.compile(r"((layer|group|batch|rms)_normalization|p_re_lu)[^.]*/")
_FIXED_NAME = re.compile(r"(^|[._/])(mean|std|var|variance|eps|epsilon|mask|freqs?|cos|sin)[_\d]*$")
_FIXED_LAYER = re.compile(r"(^|/)(normalization|rescaling|resizing|up_sampling|average_pool)[^.]*/")
_MADE_UP_NAME = re.compile(r"/|_v_\d|val_\d|ortshared|.*_fused$")  # By exporters and optimizers.


class Verdict(NamedTuple):
    learned: bool
    sure: bool = True


def has_gradient(step: Step, slot: int) -> bool:
    """Tell whether a gradient reaches this input of a step, if it holds floats."""
    if step.op == "Cast":
        return step.attributes["to"] in _FLOATS
    return slot < _WITH_GRADIENT.get(step.op, len(step.inputs))


def is_layer_weight(step: Step, slot: int, array: Any, producers: Mapping[str, Step]) -> bool:
    """Match a layer's weights, a table of embeddings, or the bias after a product."""
    if step.op != "Add":
        return slot in _WEIGHTS.get(step.op, ()) or (step.op == "Gather" and array.ndim == 2)
    before = producers.get(step.inputs[1 - slot])
    while before and before.op in VIEWS:
        before = producers.get(before.inputs[0])
    lacks_bias = before and before.op in _PRODUCTS and not before.inputs[2:]
    return bool(lacks_bias and array.size in array.shape)


def choose(source: OnnxGraph, given: Mapping[str, bool]) -> dict[str, bool]:
    """Fill in `source.learned`, starting from what is `given`. Return the guesses.

    This also rewrites the steps and constants, to undo what exporters do to parameters: equal ones
    are separated, tied ones joined, repeated ones cut to one row, and dropped biases put back.
    """
    _name_copies(source)
    _tie_transposes(source)
    usage = _Usage(source)
    verdicts = {
        name: _verdict(source, usage, name)
        for name, array in source.constants.items()
        if array.dtype.kind == "f" and array.size and usage.users[name]
    }
    for name, learned in given.items():
        if name not in verdicts:
            hint = suggestion(name, filter(str.isprintable, verdicts))
            raise ModelFileError(f"it has no constant {name!r} that could be trained.{hint}")
        verdicts[name] = Verdict(learned)
    source.learned = {name for name, verdict in verdicts.items() if verdict.learned}
    for name in sorted(source.learned):
        _separate_merged(source, name, usage.users[name])
    _share_between_rows(source)
    _restore_biases(source)
    return {name: verdict.learned for name, verdict in verdicts.items() if not verdict.sure}


class _Usage:
    """The steps by which a gradient would reach each tensor."""

    def __init__(self, source: OnnxGraph) -> None:
        self._producers = source.producers()
        self.users: dict[str, list[tuple[Step, int]]] = collections.defaultdict(list)
        outputs = set(source.outputs.values())
        for step in reversed(source.steps):
            if any(name in outputs or self.users[name] for name in step.outputs):
                for slot, name in enumerate(step.inputs):
                    if name and has_gradient(step, slot):
                        self.users[name].append((step, slot))
        self._raw = set(source.inputs)  # What has not yet met a product.
        self._late: set[str] = set()
        for step in source.steps:
            if step.op in _WEIGHTS or step.op == "Gather" or self._late.intersection(step.inputs):
                self._late.update(step.outputs)
            elif self._raw.intersection(step.inputs):
                self._raw.update(step.outputs)

    def uses(self, name: str) -> Iterator[tuple[Step, int]]:
        """Yield the steps that compute with a tensor, or with a view of it."""
        pending = list(self.users[name])
        while pending:
            step, slot = pending.pop()
            if step.op in (*VIEWS, "Cast"):
                pending += self.users[step.outputs[0]]
            else:
                yield step, slot

    def is_weight(self, name: str, array: Any) -> bool:
        return any(is_layer_weight(*use, array, self._producers) for use in self.uses(name))

    def scales_input(self, name: str, array: Any, ops: tuple[str, ...]) -> bool:
        """Match a number for each feature, which one of `ops` applies before any layer does."""
        return array.size == max(array.shape, default=1) and all(
            step.op in ops and step.outputs[0] in self._raw for step, _ in self.uses(name)
        )


def _verdict(source: OnnxGraph, usage: _Usage, name: str) -> Verdict:
    array, spelling = source.constants[name], name.lower()
    if name in source.origins:
        learned, finite = bool(source.origins[name]), not np.isinf(array).any()
        return Verdict(learned and finite, finite or not learned)
    if spelling.endswith(("running_mean", "running_var")) or _is_mask(array):
        return Verdict(False)
    in_state_dict, named = _is_in_state_dict(source, name), _LEARNED_NAME.search(spelling)
    if usage.is_weight(name, array) and (named or name in source.folded or not in_state_dict):
        return Verdict(True)
    was_inline = name in source.inline or re.search(r"/Constant(_\d+)?_output_0$", name)
    if source.producer == "skl2onnx" or was_inline or not np.isfinite(array).all():
        return Verdict(False)
    if not (in_state_dict or array.any()) and all(map(_is_first_state, usage.uses(name))):
        return Verdict(False)
    if _is_sinusoid(array):
        return Verdict(False, sure=False)
    if array.size == 1 and not in_state_dict:
        likely = bool(_SIMILAR_NAME.search(spelling)) or name in source.folded
        return Verdict(likely, sure=not likely)
    if _FIXED_LAYER.search(spelling):
        return Verdict(False)
    if _LEARNED_LAYER.search(spelling):
        return Verdict(True)
    if named and not usage.scales_input(name, array, ("Sub", "Div")):
        return Verdict(True)
    scaling = ("Sub", "Div") if in_state_dict else ("Sub", "Div", "Add", "Mul")
    if _FIXED_NAME.search(spelling) or usage.scales_input(name, array, scaling):
        return Verdict(False, sure=source.producer == "xpnet")
    return Verdict(True, sure=False)


def _is_in_state_dict(source: OnnxGraph, name: str) -> bool:
    """TorchScript's initializers are parameters and buffers. Its other constants are inline.

    Tools that optimize a file make those initializers too.
    """
    if source.producer != "pytorch" or source.has_notes or _MADE_UP_NAME.match(name):
        return False
    return bool(source.inline) or not (name in source.folded or name.isdigit())


def _is_first_state(use: tuple[Step, int]) -> bool:
    return use[0].op == START or (use[0].op in RECURRENT and use[1] in (5, 6))


def _is_mask(array: Any) -> bool:
    """Match what blocks attention: zeros and very negative numbers, or a triangle of ones."""
    if array.min() <= -100 and np.isin(array, (array.min(), 0)).all():
        return True
    square = array.ndim > 1 and array.shape[-1] == array.shape[-2] > 2 and array.max() == 1
    lower = np.tri(array.shape[-1] if square else 0, dtype=bool)
    return square and any((array == each).all() for each in (lower, lower.T, ~lower, ~lower.T))


def _is_sinusoid(array: Any) -> bool:
    """Match fixed positions: at each, the features are the sines and cosines of some angles."""
    if array.ndim < 2 or not 4 <= array.shape[-1] < array.size or abs(array).max() > 1:
        return False
    lengths = np.square(array).sum(axis=-1).ravel()[1:]  # The first may be a class token's zeros.
    return bool(np.ptp(array) and np.allclose(lengths, array.shape[-1] / 2, 1e-4, 0))


def _name_copies(source: OnnxGraph) -> None:
    """TorchScript stores equal parameters once, and names the others with an Identity.

    It does the same for the transposed kernel of a module that is called twice, which is one
    parameter. The steps of the later calls are named like the first, apart from a number.
    """
    users = [step for step in source.steps if step.op != "Identity"]
    module = {key: re.sub(r"_\d+", "", step.name) for step in users for key in step.inputs}
    for step in source.steps:
        if step.op != "Identity" or (array := source.constants.get(step.inputs[0])) is None:
            continue
        name, copy = step.inputs[0], step.outputs[0]
        again = name in source.folded and module.get(name, "") == module.get(copy)
        if not (again and array.dtype.kind == "f" and np.ptp(array)):
            source.constants[copy] = array
            source.inline |= {copy} if name in source.inline else set()
            source.origins |= {copy: source.origins[name]} if name in source.origins else {}
    source.steps = [step for step in source.steps if step.outputs[0] not in source.constants]


def _tie_transposes(source: OnnxGraph) -> None:
    """Where an output layer shares the embeddings' table, exporters store a transposed copy."""
    tables = {
        (table.shape[::-1], table[:, 0].tobytes()): name
        for name in [step.inputs[0] for step in source.steps if step.op == "Gather"]
        if (table := source.constants.get(name, np.empty(0))).ndim == 2 and table.size
    }
    for name in [step.inputs[1] for step in source.steps if step.op == "MatMul"]:
        kernel = source.constants.get(name, np.empty(0))
        tied = tables.get((kernel.shape, kernel[:1].tobytes())) if kernel.ndim == 2 else None
        if (
            tied not in (None, name)
            and np.ptp(kernel)
            and (kernel == source.constants[tied].T).all()
        ):
            del source.constants[name]
            source.steps.insert(0, Step("Transpose", [tied], [name]))


def is_called_again(first: Step, step: Step) -> bool:
    """TorchScript names a module's later calls like the first, as in "/norm_1/" after "/norm/"."""
    module, other = (each.name.rpartition("/")[0] for each in (first, step))
    pattern = "/".join(re.escape(part) + r"(_\d+)?" for part in module.split("/"))
    return module != other and bool(re.fullmatch(pattern, other))


def _separate_merged(source: OnnxGraph, name: str, users: list[tuple[Step, int]]) -> None:
    """Give each layer its own copy of a tensor into which the exporter has merged equal ones.

    The dynamo exporter notes which parameters each step was given. Without that, a tensor that
    holds one value throughout, as a new bias does, is taken to be several, unless the steps are
    calls of one module.
    """
    if len(users) < 2 or (source.producer == "pytorch" and source.inline and not source.has_notes):
        return  # TorchScript's own copies have been named.
    array, own = source.constants[name], source.origins.get(name, frozenset())
    copies: dict[object, str] = {}
    first, from_script = users[-1][0], source.producer == "pytorch" and not source.has_notes
    for number, (step, slot) in enumerate(users):
        again = from_script and (step is first or is_called_again(first, step))
        owner: object = None if np.ptp(array) or again else number
        if own and step.parameters:
            owner = None if own & step.parameters else (slot, step.parameters)
        if owner is not None:
            step.inputs[slot] = copy = copies.setdefault(owner, f"{name}:{number}")
            source.constants[copy] = array
            # A plain number, or the ones of a norm without weights, may equal a parameter too.
            plain = not step.parameters and (array.size == 1 or step.op.endswith("Normalization"))
            if not (plain and any(own & other.parameters for other, _ in users)):
                source.learned.add(copy)
            if name in source.folded:
                source.folded.add(copy)


def _share_between_rows(source: OnnxGraph) -> None:
    """Keep one row of a parameter, such as a class token, that was expanded to a fixed batch."""
    batches = {shape[0] for shape, _ in source.inputs.values() if shape} - {None, 1}
    added = {key for step in source.steps if step.op in ("Add", "Concat") for key in step.inputs}
    for name in sorted(source.learned & source.folded & (added | source.repeated)):
        array = source.constants[name]
        axes = range(array.ndim if name in source.repeated else 1) if array.ndim > 1 else ()
        ones = (array.take([0], axis) for axis in axes if array.shape[axis] in batches)
        if (one := next((each for each in ones if (each == array).all()), None)) is not None:
            row, shape = f"{name}:row", f"{name}:shape"
            del source.constants[name]
            source.constants |= {row: one, shape: np.array(array.shape)}
            source.learned.remove(name)
            source.learned.add(row)
            source.steps.insert(0, Step("Expand", [row, shape], [name]))


def _restore_biases(source: OnnxGraph) -> None:
    """The dynamo exporter drops a bias of zeros, but notes that the step had a second parameter."""
    for step in source.steps:
        constant = [name in source.constants for name in step.inputs]
        if step.op in _WITH_BIAS and len(step.parameters) == 2 and constant == [False, True]:
            shape, settings = source.constants[step.inputs[1]].shape, step.attributes
            first = step.op == "Conv" or settings.get("transB")
            units = shape[0] if first else shape[1] * settings.get("group", 1)
            step.inputs.append(bias := f"{step.outputs[0]}:bias")
            source.constants[bias] = np.zeros(units, "float32")
            source.learned.add(bias)
