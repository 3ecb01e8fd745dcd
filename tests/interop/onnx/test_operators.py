"""ONNX's own node tests, on the operators alone and through `from_onnx`.

Run this file to count how many pass, with the compiled `predict`. A case's first input is the
model's, and the others are constants, as a file would have them.
"""

import collections
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from xpnet.backends import NUMPY
from xpnet.compiler import choose_engine
from xpnet.errors import XpnetError
from xpnet.graph.tracing import Spec, leaves, trace
from xpnet.interop import from_onnx
from xpnet.interop.onnx.reading import building, classifiers, files, parameters
from xpnet.interop.onnx.reading.model import NATIVE, Context, run_steps
from xpnet.interop.onnx.reading.operators import OPERATORS
from xpnet.interop.onnx.reading.tensors import DTYPES, Unsupported

CLAIMED = {name.rpartition(".")[2] for name in (*OPERATORS, *NATIVE, *files.EXPANDED, "Constant")}
CLAIMED.remove("start")  # The first half of a Scan.
WITHOUT_CASES = {"Scaler", "Imputer", "Normalizer", "OneHotEncoder"}
# The variants that the manual lists as refused. Element types are checked apart.
REFUSED = re.compile(
    r"with_argmax|dropout.*_mask|scatter.*_mean|batchnorm.*training_mode|tf_crop_and_resize"
    r"|test_scan_sum$"
    r"|dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
RANDOM = re.compile(r"test_training_dropout(_default)?$")  # Here dropout belongs to `fit`.


def all_cases():
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    np.random.set_state(state)
    return [case for case in found if not RANDOM.match(case.name)]


def as_array(value):
    if isinstance(value, list) or value is None:
        raise Unsupported("a sequence or an optional is no tensor")
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def prepared(case, traced):
    """Return the case's model with constants for all but so many inputs, and those inputs."""
    (proto := onnx.ModelProto()).CopyFrom(case.model)
    given = list(map(as_array, case.data_sets[0][0]))
    for port, value in zip(proto.graph.input[traced:], given[traced:], strict=True):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    for opset in proto.opset_import:  # It is the one that last changed the operator.
        opset.version = opset.version if opset.domain else max(opset.version, files.OLDEST)
    return proto, given[:traced]


def on_operators(case, compiled=False):
    sizes_first = re.match(r"test_(range|constantofshape|(hann|hamming|blackman)window)", case.name)
    proto, given = prepared(case, 0 if sizes_first else 1)
    source = files.graph_of(proto, Path())
    names = list(source.inputs)
    if any(kind not in DTYPES for _, kind in source.inputs.values()):
        raise Unsupported("the element type of the input is not supported")
    given = [x.astype("float32") if x.dtype == "float16" else x for x in given]
    classifiers.rewrite(source)
    if all(x.dtype != "float64" for x in source.constants.values()):  # Weights are float32.
        parameters.choose(source, {})
    building.fold(source)
    building.check_supported(source)
    steps, outputs = list(building.layers_of(source)), list(source.outputs.values())
    graph = trace(
        lambda *arrays: run_steps(steps, names, outputs, Context(), arrays),
        list(map(Spec.of, given)),
    ).graph
    return choose_engine(NUMPY, compiled)(graph, NUMPY)(*given)


def imported(case, folder, traced=1, compiled=False):
    proto, given = prepared(case, traced)
    onnx.save(proto, path := Path(folder, "case.onnx"))
    with warnings.catch_warnings(action="ignore"):
        model = from_onnx(path)
    by_name = {port.name: x for port, x in zip(proto.graph.input, given, strict=False)}
    x = {symbol.name: by_name[symbol.name] for symbol in model.inputs}
    return leaves(model.predict(x) if compiled else model(x))


def compare(case, found, float32=("float16",)):
    """Compare values, shapes and dtypes. Those in `float32` are documented to come out as that."""
    for actual, expected in zip(found, map(as_array, case.data_sets[0][1]), strict=True):
        if expected.dtype.name in float32:
            assert actual.dtype == "float32", case.name
            with np.errstate(over="ignore"):
                actual = actual.astype(expected.dtype)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, err_msg=case.name, strict=True)
        np.testing.assert_allclose(
            actual, expected, case.rtol, case.atol, err_msg=case.name, strict=True
        )


@pytest.fixture(scope="module")
def by_operator():
    found = collections.defaultdict(list)
    for case in all_cases():
        ports = [*case.model.graph.input, *case.model.graph.output]
        if "_expanded" not in case.name and all(
            p.type.tensor_type.elem_type in DTYPES for p in ports
        ):
            found[case.model.graph.node[0].op_type].append(case)
    return found


@pytest.mark.parametrize("op", sorted(CLAIMED - WITHOUT_CASES))
def test_the_node_tests_pass(by_operator, op, tmp_path):
    assert by_operator[op]
    for case in by_operator[op]:
        if REFUSED.search(case.name):
            with pytest.raises(Unsupported):
                on_operators(case)
            continue
        compare(case, on_operators(case))


def test_the_node_tests_pass_as_models(by_operator, tmp_path):
    """With every input traced, and then with just the first. Most have no batch axis."""
    outcomes = collections.Counter()
    for op in sorted(CLAIMED - WITHOUT_CASES):
        filled = [c for c in by_operator[op] if all(as_array(x).size for x in c.data_sets[0][0])]
        for number, case in enumerate(filled[:6]):
            try:
                found = imported(case, tmp_path, 1 if number % 2 else 9)
            except XpnetError as error:
                assert re.search(r"supported|depend on no input|x.* holds", str(error))
                outcomes["refused"] += 1
            else:
                compare(case, found, ("float16", "float64"))
                outcomes["passed"] += 1
    assert outcomes["passed"] > 3 * outcomes["refused"]


def count():
    levels = {
        "on the operators": lambda case: compare(case, on_operators(case, compiled=True)),
        "through from_onnx": lambda case: compare(
            case, imported(case, folder, compiled=True), ("float16", "float64")
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        for level, check in levels.items():
            tally = collections.Counter(passed=0, refused=0, wrong=0)
            for case in all_cases():
                try:
                    check(case)
                    tally["passed"] += 1
                except XpnetError:
                    tally["refused"] += 1
                except Exception as error:
                    tally["wrong"] += 1
                    print(f"{case.name}: {error!r}")
            print(f"{level}: {dict(tally)}")


def test_the_manual_lists_exactly_the_operators_that_are_claimed():
    text = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = text.partition("### Operators")[2].partition("###")[0]
    listed = {
        name
        for row in re.findall(r"^\| .+? \| (.+) \|$", table, re.M)[1:]
        for name in row.split(", ")
    }
    assert listed == CLAIMED | {name.rpartition(".")[2] for name in classifiers.REWRITTEN}


if __name__ == "__main__":
    count()
