import numpy as np
import pytest


@pytest.fixture
def write(tmp_path):
    """Write a graph that is given in ONNX's text format."""
    import onnx.parser

    def write(text, opset=18, **constants):
        header = f'<ir_version: 8, opset_import: ["" : {opset}, "other" : 1]>'
        proto = onnx.parser.parse_model(f"{header} net {text}")
        proto.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
        )
        onnx.save(proto, path := tmp_path / "written.onnx")
        return path

    return write
