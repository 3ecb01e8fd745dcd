"""Reading an ONNX file into plain data. Only this part of importing needs the onnx package."""

import dataclasses
import json
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from xpnet._base.extras import need
from xpnet.errors import ModelFileError
from xpnet.interop.onnx.reading.tensors import DTYPES, Unsupported

OLDEST, NEWEST = 7, 29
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


@dataclasses.dataclass
class OnnxGraph:
    """A file's graph. `outputs` says which tensor each of the file's outputs is."""

    name: str
    steps: list[Step]
    constants: dict[str, Any]
    inputs: dict[str, tuple[list[int | None] | None, int]]  # The shape and the element type.
    outputs: dict[str, str]
    classes: dict[str, list[Any]]  # By output.

    def producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs if name}

    def prune(self) -> None:
        """Drop the steps, the inputs and the trailing results that no output needs."""
        needed, kept = set(self.outputs.values()), []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                while step.outputs[-1] not in needed:
                    step.outputs.pop()
                needed.update(filter(None, step.inputs))
                kept.append(step)
        self.steps = kept[::-1]
        self.inputs = {name: port for name, port in self.inputs.items() if name in needed}


def read(path: Path) -> OnnxGraph:
    onnx, protobuf = need("onnx", "onnx"), need("google.protobuf.message", "onnx")
    with path.open("rb") as file:
        start = file.read(32)
    kind = next((kind for mark, kind in _OTHER_FORMATS.items() if start.startswith(mark)), None)
    if kind or path.stat().st_size >= 2**31:
        raise ModelFileError(f"it is no ONNX model but {kind or 'larger than one can be'}")
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except protobuf.DecodeError:
        raise ModelFileError("it is no ONNX model, or is damaged or cut short") from None
    if not (proto.graph.output and proto.opset_import):
        raise ModelFileError("it is no ONNX model, or is cut short: its graph is incomplete")
    try:
        return graph_of(proto, path.parent)
    except onnx.checker.ValidationError as error:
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
    graph, steps = proto.graph, []
    if graph.sparse_initializer:
        raise Unsupported("sparse tensors are not supported")
    constants = {tensor.name: _array(tensor, folder) for tensor in graph.initializer}
    for node in graph.node:
        steps.append(step := _step(node, versions, folder))
        if (
            step.op == "Constant"
            and len(step.attributes) == 1
            and "sparse_value" not in step.attributes
        ):
            ((kind, value),) = steps.pop().attributes.items()
            constants[step.outputs[0]] = np.asarray(value, "float32" if "float" in kind else None)
    inputs = {port.name: _port(port) for port in graph.input if port.name not in constants}
    outputs = {port.name: port.name for port in graph.output}
    notes = {note.key: note.value for note in proto.metadata_props}
    classes = json.loads(notes.get("classes", "{}")) if proto.producer_name == "xpnet" else {}
    classes = classes if isinstance(classes, dict) else dict.fromkeys(outputs, classes)
    return OnnxGraph(graph.name, steps, constants, inputs, outputs, classes)


def _domain(entry: Any) -> str:
    return "" if entry.domain == "ai.onnx" else str(entry.domain)


def _port(port: Any) -> tuple[list[int | None] | None, int]:
    kind = port.type.tensor_type
    lengths = [dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim]
    return lengths if kind.HasField("shape") else None, kind.elem_type


def _step(node: Any, versions: dict[str, int], folder: Path) -> Step:
    """Check a node against its schema, and give it the defaults of the file's own opset."""
    onnx, domain = need("onnx", "onnx"), _domain(node)
    step = Step(f"{domain}.{node.op_type}".lstrip("."), list(node.input), list(node.output))
    version, defaults = versions.get(domain, 1), {}
    if domain in ("", "ai.onnx.ml") and onnx.defs.has(node.op_type, version, domain):
        schema = onnx.defs.get_schema(node.op_type, version, domain)
        defaults = {
            k: a.default_value for k, a in schema.attributes.items() if a.default_value.name
        }
        if not schema.min_input <= len(node.input) <= schema.max_input or not node.output:
            raise ModelFileError(f"it is damaged: a {step.op} has the wrong number of inputs")
    for name, given in (defaults | {each.name: each for each in node.attribute}).items():
        step.attributes[name] = _plain(onnx.helper.get_attribute_value(given), folder)
    while step.inputs and not step.inputs[-1]:
        step.inputs.pop()
    if step.op in ("Softmax", "LogSoftmax") and version < 13:
        step.attributes["onwards"] = True
    elif step.op == "Resize" and version < 11:
        step.op = "Upsample"
    elif step.op == "Split":
        step.attributes["num_outputs"] = len(step.outputs)
    return step


def _plain(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_plain(item, folder) for item in value]
    if isinstance(value, need("onnx", "onnx").TensorProto):
        return _array(value, folder)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _array(tensor: Any, folder: Path) -> Any:
    onnx = need("onnx", "onnx")
    if tensor.data_location == tensor.EXTERNAL:
        content = _external({entry.key: entry.value for entry in tensor.external_data}, folder)
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        raise ModelFileError("it is damaged: a tensor's data does not fit its shape") from None
    return (
        array.astype(DTYPES[tensor.data_type], copy=False) if tensor.data_type in DTYPES else array
    )


def _external(entry: dict[str, str], folder: Path) -> bytes:
    """Read from another file, which must lie in the model's folder once links are followed."""
    location = entry.get("location", "")
    target = Path(os.path.realpath(folder / location))
    if PureWindowsPath(location).anchor or not target.is_relative_to(os.path.realpath(folder)):
        raise ModelFileError(f"its external data {location!r} lies outside the model's folder")
    if not target.is_file():
        raise ModelFileError(f"its external data {location!r} is missing. Put that file beside it")
    size, offset = target.stat().st_size, int(entry.get("offset", 0))
    length = int(entry.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ModelFileError(f"its external data {location!r} is cut short")
    with target.open("rb") as file:
        file.seek(offset)
        return file.read(length)
