"""ONNX's own node tests, for every operator that can be imported."""

import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as cases

from xpnet.backends import NUMPY
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import Spec, trace
from xpnet.interop.onnx.reading import building, classifiers, files
from xpnet.interop.onnx.reading.model import NATIVE
from xpnet.interop.onnx.reading.operators import OPERATORS
from xpnet.interop.onnx.reading.tensors import DTYPES, Tensor, Unsupported

CLAIMED = {name.rpartition(".")[2] for name in (*OPERATORS, *NATIVE, "Constant")}
WITHOUT_CASES = {"Scaler", "Imputer", "Normalizer", "OneHotEncoder"}
# The variants that the manual lists as refused. Element types are checked apart.
REFUSED = re.compile(
    r"with_argmax|_mask|batchnorm.*training_mode|tf_crop_and_resize|gathernd.*(batch_dim|selected_kv)"
    r"|dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
RANDOM = re.compile(r"test_training_dropout(_default)?$")  # Here dropout belongs to `fit`.


@pytest.fixture(scope="module")
def by_operator():
    """Importing a module makes its cases, so leave out those of other operators."""
    spellings = {name.lower() for name in CLAIMED} | {"rangeop"}
    state = np.random.get_state()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.walk_packages(cases.__path__, f"{cases.__name__}."):
            if module.name.rpartition(".")[2].replace("_", "") in spellings:
                importlib.import_module(module.name)
    np.random.set_state(state)
    found = {}
    for case in cases._NodeTestCases:
        if "_expanded" not in case.name:
            found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return found


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run(case):
    """Trace the first input, and give the others as a file would: as constants."""
    given = [np.asarray(as_array(x)) for x in case.data_sets[0][0]]
    given = [x.astype("float32") if x.dtype == "float16" else x for x in given]
    opset = case.model.opset_import[0]  # It is the one that last changed the operator.
    opset.version = opset.version if opset.domain else max(opset.version, files.OLDEST)
    source = files.graph_of(case.model, Path())
    traced = 0 if case.model.graph.node[0].op_type in ("ConstantOfShape", "Range") else 1
    names = list(source.inputs)
    source.constants |= zip(names[traced:], given[traced:], strict=True)
    classifiers.rewrite(source)
    building.check(source)
    building.fold(source)
    layers = list(building.layers_of(source))

    def forward(*arrays):
        tensors = {name: Tensor.of(x) for name, x in source.constants.items()}
        tensors |= zip(names, map(Tensor.of, arrays), strict=False)
        for layer in layers:
            layer.run(tensors, None)
        return [tensors[name].value for name in source.outputs.values()]

    graph = trace(forward, list(map(Spec.of, given[:traced]))).graph
    return Interpreter(graph, NUMPY)(*given[:traced])


@pytest.mark.parametrize("op", sorted(CLAIMED - WITHOUT_CASES))
def test_the_node_tests_pass(by_operator, op):
    passed = 0
    for case in by_operator[op]:
        ports = [*case.model.graph.input, *case.model.graph.output]
        if RANDOM.match(case.name) or any(
            p.type.tensor_type.elem_type not in DTYPES for p in ports
        ):
            continue
        if REFUSED.search(case.name):
            with pytest.raises(Unsupported):
                run(case)
            continue
        for actual, expected in zip(run(case), map(as_array, case.data_sets[0][1]), strict=True):
            if expected.dtype == "float16":  # It is computed in float32.
                actual = actual.astype("float16")
            np.testing.assert_allclose(
                actual, expected, case.rtol, case.atol, err_msg=case.name, strict=True
            )
        passed += 1
    assert passed


def test_the_manual_lists_exactly_the_operators_that_are_claimed():
    text = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = text.partition("### Operators")[2].partition("###")[0]
    listed = {
        name
        for row in re.findall(r"^\| .+? \| (.+) \|$", table, re.M)[1:]
        for name in row.split(", ")
    }
    assert listed == CLAIMED | {name.rpartition(".")[2] for name in classifiers.REWRITTEN}
