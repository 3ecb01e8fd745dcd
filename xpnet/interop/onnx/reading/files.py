"""Reading an ONNX file into plain data. Only this part of importing needs the onnx package."""

import collections
import dataclasses
import inspect
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xpnet._base.extras import need
from xpnet.errors import ModelFileError
from xpnet.interop.onnx.reading.external import ExternalData
from xpnet.interop.onnx.reading.operators.loops import START
from xpnet.interop.onnx.reading.tensors import DTYPES, Unsupported
from xpnet.storage import limits

OLDEST, NEWEST = 7, 29
EXPANDED = (
    *("Attention", "FlexAttention", "RotaryEmbedding", "CausalConvWithState", "GroupedMatMul"),
    *(
        "GeGLU",
        "SwiGLU",
        "MeanVarianceNormalization",
        "CenterCropPad",
        "AffineGrid",
    ),
    *("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss", "LinearAttention", "LogCumSumExp"),
    *("HannWindow", "HammingWindow", "BlackmanWindow"),
)
"""The operators that are replaced with the standard's own definition of them, in simpler ones."""
RECURRENT = ("RNN", "GRU", "LSTM")
# The dynamo exporter's names for results that hold the same numbers as their operands.
_REARRANGED = re.compile(
    r"(val\w*|tmp|view|reshape|expand|(un)?squeeze|permute|transpose|t|clone|split\w*|getitem)(_\d+)*"
)
_REPEATING = re.compile(r"(expand|repeat|(new_)?zeros)(_\d+)*")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as a .keras or PyTorch file",
    b"\x89HDF": "an HDF5 file, for xpnet.interop.from_keras",
    b"version https://git-lfs": "a Git LFS pointer, so run `git lfs pull`",
}


@dataclasses.dataclass
class Step:
    """A node. `op` begins with its domain, unless that is the default one."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    when: dict[str, bool] = dataclasses.field(default_factory=dict)
    """For a step in a branch of an If, the value that each condition must have."""
    name: str = ""
    parameters: frozenset[str] = frozenset()
    """PyTorch's names for the parameters that it was given, if the file has notes on them."""


@dataclasses.dataclass
class OnnxGraph:
    """A file's graph. `outputs` says which tensor each of the file's outputs is."""

    name: str
    steps: list[Step]
    constants: dict[str, Any]
    inputs: dict[str, tuple[list[int | None] | None, int]]  # The shape and the element type.
    outputs: dict[str, str]
    classes: dict[str, list[Any]]  # By output.
    producer: str
    inline: set[str] = dataclasses.field(default_factory=set)
    """The constants that are written as nodes."""
    has_notes: bool = False
    """Whether PyTorch's dynamo exporter has noted where tensors come from."""
    origins: dict[str, frozenset[str]] = dataclasses.field(default_factory=dict)
    """The parameters that each constant was made from, as far as the file shows."""
    folded: set[str] = dataclasses.field(default_factory=set)
    """The constants that the exporter computed from others."""
    replaced: set[str] = dataclasses.field(default_factory=set)
    """The parameters that the file lacks, as it holds results computed from them."""
    dropped: set[str] = dataclasses.field(default_factory=set)
    """The parameters that the exporter lists, but of which no trace is left."""
    repeated: set[str] = dataclasses.field(default_factory=set)
    """The constants that the exporter computed by repeating values, perhaps for each row."""
    learned: set[str] = dataclasses.field(default_factory=set)
    """The constants that are to be trained."""

    def producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs if name}

    def prune(self) -> None:
        """Drop the steps, the inputs and the trailing results that no output needs."""
        needed, kept = set(self.outputs.values()), []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                while step.outputs[-1] not in needed:
                    step.outputs.pop()
                needed.update(filter(None, step.inputs), step.when)
                kept.append(step)
        self.steps = kept[::-1]
        self.inputs = {name: port for name, port in self.inputs.items() if name in needed}


def read(path: Path) -> OnnxGraph:
    onnx, protobuf = need("onnx", "onnx"), need("google.protobuf.message", "onnx")
    with path.open("rb") as file:
        start = file.read(32)
    kind = next((kind for mark, kind in _OTHER_FORMATS.items() if start.startswith(mark)), None)
    if kind:
        raise ModelFileError(f"it is no ONNX model but {kind}")
    if (size := path.stat().st_size) >= 2**31:
        raise ModelFileError(
            f"it takes {size / 2**30:,.1f} GiB, over the limit of 2 GiB for an ONNX file. A larger "
            "model keeps its weights as external data"
        )
    with path.open("rb") as file:
        limits.check_file(file, limits.MODEL, "it")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except protobuf.DecodeError:
        raise ModelFileError("it is no ONNX model, or is damaged or cut short") from None
    if not (proto.graph.output and proto.opset_import):
        raise ModelFileError("it is no ONNX model, or is cut short: its graph is incomplete")
    try:
        return graph_of(proto, path.parent)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelFileError(f"it is damaged: {str(error).splitlines()[0]!r}") from None


def graph_of(proto: Any, folder: Path) -> OnnxGraph:
    onnx = need("onnx", "onnx")
    if proto.functions:
        proto = need("onnx.inliner", "onnx").inline_local_functions(proto)
    versions = {_domain(entry): entry.version for entry in proto.opset_import}
    newest = min(NEWEST, onnx.defs.onnx_opset_version())
    if not OLDEST <= versions.get("", OLDEST) <= newest:
        raise Unsupported(
            f"it uses opset {versions['']}, and only {OLDEST} to {newest} can be read. Export it "
            "for one of those, or convert it with onnx.version_converter"
            + f". A newer onnx package reads up to {NEWEST}"
            * (newest < NEWEST)
        )
    reader = _Reader(versions, ExternalData(folder))
    reader.add(graph := _expanded(proto).graph, {}, {})
    steps, constants = reader.steps, reader.constants
    inputs = {port.name: _port(port) for port in graph.input if port.name not in constants}
    outputs = {port.name: port.name for port in graph.output}
    notes = {note.key: note.value for note in proto.metadata_props}
    classes = json.loads(notes.get("classes", "{}")) if proto.producer_name == "xpnet" else {}
    classes = classes if isinstance(classes, dict) else dict.fromkeys(outputs, classes)
    source = OnnxGraph(
        graph.name, steps, constants, inputs, outputs, classes, proto.producer_name, reader.inline
    )
    if source.producer == "pytorch":
        _read_origins(graph, source)
    return source


def _expanded(proto: Any) -> Any:
    inliner, inference = need("onnx.inliner", "onnx"), need("onnx.shape_inference", "onnx")
    if (
        "inline_schema_functions"
        not in inspect.signature(inliner.inline_selected_functions).parameters
    ):
        return proto  # With an onnx from before 1.19, these operators are refused by name.
    for _ in range(2):  # One definition may use another. Some depend on their inputs' types.
        nodes = (node for node in proto.graph.node if node.op_type in EXPANDED)
        if found := list({(node.domain, node.op_type) for node in nodes}):
            typed = inference.infer_shapes(proto)
            proto = inliner.inline_selected_functions(typed, found, inline_schema_functions=True)
    return proto


def _note(entry: Any, ending: str) -> str:
    return next((note.value for note in entry.metadata_props if note.key.endswith(ending)), "")


def _read_origins(graph: Any, source: OnnxGraph) -> None:
    """Take from a PyTorch export what it shows about where its constants come from."""
    signature = _note(graph, "ExportedProgram.graph_signature")
    source.has_notes = bool(signature)
    if source.constants.keys() - source.inline:  # A frozen module's weights are inline too.
        source.origins = dict.fromkeys(source.inline, frozenset())
    source.folded = {name for name in source.constants if name.startswith("onnx::")}
    entries = re.findall(r"^(\w+): (\w+) target='(.*?)'", signature, re.MULTILINE)
    stored = {target: {name} if kind == "PARAMETER" else set() for name, kind, target in entries}
    made = {each.name: _note(each, "optimizer.folded_from") for each in graph.value_info}
    gates = {name for step in source.steps if step.op in RECURRENT for name in step.inputs[1:4]}
    for name in source.constants if signature else ():
        parts = re.findall(r"'(.*?)'", made.get(name, ""))
        if name in gates:  # The first state only gave the length at which they were cut.
            parts = [part for part in parts if not _REPEATING.fullmatch(part)]
        source.folded.update([name] if parts else ())
        source.repeated.update([name] if any(map(_REPEATING.fullmatch, (name, *parts))) else ())
        # An older exporter does not note what it has folded, and none notes what it has fused.
        if name in stored or parts or (any(made.values()) and re.fullmatch(r"val_\d+", name)):
            found = (each for part in (name, *parts) for each in stored.get(part, ()))
            source.origins[name] = frozenset(found)
            if parts and not all(stored.get(x) or _REARRANGED.fullmatch(x) for x in (name, *parts)):
                source.replaced.update(filter(stored.get, parts))
    if any(made.values()):
        source.dropped = _dropped(source, entries)


def _dropped(source: OnnxGraph, entries: list[tuple[str, str, str]]) -> set[str]:
    """List the parameters in the exporter's signature that no step uses in any form.

    Two kinds are left out. One that was tied to another, or merged with an equal one, lives on in a
    parameter of the same name that has several uses. A BatchNorm is fused into its convolution.
    """
    uses = collections.Counter(
        name for step in source.steps for key in step.inputs for name in source.origins.get(key, ())
    )
    used = set(uses).union(*(step.parameters for step in source.steps))
    shared = {target.rpartition(".")[2] for name, _, target in entries if uses[name] > 1}
    targets = {target for _, _, target in entries}
    return {
        target
        for name, kind, target in entries
        if kind == "PARAMETER"
        and name not in used
        and target.rpartition(".")[2] not in shared
        and f"{target.rpartition('.')[0]}.running_mean" not in targets
    }


def _domain(entry: Any) -> str:
    return "" if entry.domain == "ai.onnx" else str(entry.domain)


def _port(port: Any) -> tuple[list[int | None] | None, int]:
    kind = port.type.tensor_type
    lengths = [dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim]
    return lengths if kind.HasField("shape") else None, kind.elem_type


class _Reader:
    """Collects the steps and the constants of a graph, and of the branches and loops inside it."""

    def __init__(self, versions: dict[str, int], external: ExternalData) -> None:
        self.steps: list[Step] = []
        self.constants: dict[str, Any] = {}
        self.inline: set[str] = set()
        self._versions, self._external, self._branches = versions, external, 0
        self._loops = 0  # Those around the node that is being read.

    def add(self, graph: Any, outer: dict[str, str], when: dict[str, bool]) -> list[str]:
        """Add a graph, and return its outputs. A subgraph's own tensors get names of their own."""
        if graph.sparse_initializer:
            raise Unsupported("sparse tensors are not supported")
        self._branches += (inner := bool(when or self._loops))
        own = [*(x.name for x in graph.initializer), *(y for n in graph.node for y in n.output)]
        names = outer | {name: f"{name}:{self._branches}" for name in own if name and inner}
        self._external.check_size(_external_sizes(graph.initializer))
        self.constants |= {names.get(x.name, x.name): self._array(x) for x in graph.initializer}
        for node in graph.node:
            step = self._step(node, names, when)
            if step.op == "If":
                self._add_branches(step, names)
            elif step.op == "Scan":
                self._add_body(step, names)
            elif self._loops and step.op in ("BatchNormalization", "Dropout"):
                step.op += " inside a Scan"
            if step.op == "Constant" and len(step.attributes) == 1:
                ((kind, value),) = step.attributes.items()
                if kind == "sparse_value":
                    raise Unsupported("sparse tensors are not supported")
                array = np.asarray(value, "float32" if "float" in kind else None)
                self.constants[step.outputs[0]] = array
                self.inline.add(step.outputs[0])
            else:
                self.steps.append(step)
        return [names.get(port.name, port.name) for port in graph.output]

    def _add_branches(self, step: Step, names: dict[str, str]) -> None:
        """Put the steps of both branches before an If, and make their results its inputs."""
        for key, value in (("then_branch", True), ("else_branch", False)):
            branch = step.attributes.pop(key)
            if len(branch.output) != len(step.outputs):
                raise ModelFileError("it is damaged: a branch has the wrong number of outputs")
            # A copy, as an If further out may have the same condition.
            condition = f"{step.outputs[0]}:{key}"
            self.steps.append(Step("Identity", step.inputs[:1], [condition], when=step.when))
            step.inputs += self.add(branch, names, step.when | {condition: value})

    def _add_body(self, step: Step, names: dict[str, str]) -> None:
        """Put a Scan's start and its body before it, and make their results its inputs."""
        body, link = step.attributes.pop("body"), f"{step.outputs[0]}:{len(self.steps)}:loop"
        if (len(body.input), len(body.output)) != (len(step.inputs), len(step.outputs)):
            raise ModelFileError("it is damaged: a Scan's body has the wrong inputs or outputs")
        parts = {port.name: f"{port.name}:{link}" for port in body.input}
        settings = {k: step.attributes.pop(k) for k in [*step.attributes] if "scan_input" in k}
        self.steps.append(Step(START, step.inputs, [*parts.values(), link], settings, step.when))
        self._loops += 1
        step.inputs = [link, *self.add(body, names | parts, step.when)]
        self._loops -= 1

    def _step(self, node: Any, names: dict[str, str], when: dict[str, bool]) -> Step:
        """Check a node against its schema, and give it the defaults of the file's own opset."""
        onnx, domain = need("onnx", "onnx"), _domain(node)
        inputs, outputs = ([names.get(x, x) for x in each] for each in (node.input, node.output))
        step = Step(
            f"{domain}.{node.op_type}".lstrip("."), inputs, outputs, when=when, name=node.name
        )
        step.parameters = frozenset(re.findall(r"%(p_\w+)", _note(node, "onnx.fx_node")))
        version, defaults = self._versions.get(domain, 1), {}
        if domain in ("", "ai.onnx.ml") and onnx.defs.has(node.op_type, version, domain):
            schema = onnx.defs.get_schema(node.op_type, version, domain)
            defaults = {
                k: a.default_value for k, a in schema.attributes.items() if a.default_value.name
            }
            if not schema.min_input <= len(node.input) <= schema.max_input or not node.output:
                raise ModelFileError(f"it is damaged: a {step.op} has the wrong number of inputs")
        for name, given in (defaults | {each.name: each for each in node.attribute}).items():
            step.attributes[name] = self._plain(onnx.helper.get_attribute_value(given))
        while step.inputs and not step.inputs[-1]:
            step.inputs.pop()
        if step.op in ("Softmax", "LogSoftmax", "Hardmax") and version < 13:
            step.attributes["onwards"] = True
        elif step.op == "Resize" and version < 11:
            step.op = "Upsample"
        elif step.op == "Scan" and version < 9:
            step.op = "Scan of opset 8"
        elif step.op == "Split":
            step.attributes["num_outputs"] = len(step.outputs)
        return step

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, need("onnx", "onnx").TensorProto):
            return self._array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _array(self, tensor: Any) -> Any:
        onnx, known = need("onnx", "onnx"), tensor.data_type in DTYPES
        if tensor.data_location == tensor.EXTERNAL:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            entry = {each.key: each.value for each in tensor.external_data}
            # A type that cannot be computed with is refused if it is used, and need not be read.
            array = (
                self._external.read(entry, tuple(tensor.dims), dtype)
                if known
                else np.empty(0, dtype)
            )
        else:
            try:
                array = onnx.numpy_helper.to_array(tensor)
            except (ValueError, TypeError, KeyError):
                raise ModelFileError(
                    "it is damaged: a tensor's data does not fit its shape"
                ) from None
        return array.astype(DTYPES[tensor.data_type], copy=False) if known else array


def _external_sizes(tensors: Any) -> Iterator[int]:
    for tensor in tensors:
        if tensor.data_location == tensor.EXTERNAL and tensor.data_type in DTYPES:
            yield abs(math.prod(tensor.dims)) * np.dtype(DTYPES[tensor.data_type]).itemsize
