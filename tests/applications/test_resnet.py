import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.numpy import load_file, save_file

import xpnet
from real_images import photo, weights_of
from xpnet.applications import ResNet18, ResNet50, imagenet_classes
from xpnet.errors import DataError


def torch_logits(path, pixels):
    """timm's forward pass, with the structure read from the tensors' names."""
    w = {key: torch.from_numpy(value) for key, value in load_file(path).items()}

    def unit(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        roles = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(w[f"{norm}.{role}"] for role in roles))

    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    x = ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)
    x = F.max_pool2d(F.relu(unit(x, "conv1", "bn1", 2)), 3, 2, 1)
    for at in sorted({key[:8] for key in w if key.startswith("layer")}):
        stride = 2 if at.endswith("0") and at != "layer1.0" else 1
        if f"{at}.conv3.weight" in w:
            y = F.relu(unit(x, f"{at}.conv1", f"{at}.bn1"))
            y = F.relu(unit(y, f"{at}.conv2", f"{at}.bn2", stride))
            y = unit(y, f"{at}.conv3", f"{at}.bn3")
        else:
            y = F.relu(unit(x, f"{at}.conv1", f"{at}.bn1", stride))
            y = unit(y, f"{at}.conv2", f"{at}.bn2")
        if f"{at}.downsample.0.weight" in w:
            x = unit(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = F.relu(x + y)
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


def pixels_of(name, size):
    with Image.open(photo(name)) as image:
        return np.array(image.convert("RGB").resize(size[::-1]))[None]


@pytest.fixture(scope="module")
def resnet18():
    weights_of(ResNet18)
    return ResNet18()


def test_a_cat_and_a_coffee(resnet18):
    cat, coffee = resnet18.predict_classes([photo("chelsea.png"), photo("coffee.png")])
    assert cat in ("tabby", "tiger cat", "Egyptian cat") and coffee in ("espresso", "cup")


def test_resnet18_matches_pytorch(resnet18):
    x = np.concatenate([pixels_of(name, (224, 224)) for name in ("chelsea.png", "coffee.png")])
    np.testing.assert_allclose(
        resnet18.predict(x), torch_logits(weights_of(ResNet18), x), atol=1e-4
    )
    assert sum(np.prod(w.shape) for w in resnet18.trainable_weights) == 11_689_512


def test_resnet50_from_a_file_matches_pytorch_at_an_uneven_size():
    path, x = weights_of(ResNet50), pixels_of("chelsea.png", (70, 97))
    model = ResNet50(weights=path, input_shape=(70, 97, 3))
    np.testing.assert_allclose(model.predict(x), torch_logits(path, x), atol=1e-4)


def test_it_loads_without_the_hub_and_exports(resnet18, tmp_path, monkeypatch):
    import onnxruntime

    weights = weights_of(ResNet18)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    resnet18.save(tmp_path / "m.xpnet")
    loaded, paths = xpnet.load(tmp_path / "m.xpnet"), [photo("chelsea.png"), photo("coffee.png")]
    np.testing.assert_array_equal(loaded.predict(paths), resnet18.predict(paths))
    assert loaded.classes == imagenet_classes()

    xpnet.interop.to_onnx(loaded, tmp_path / "m.onnx")
    x = pixels_of("chelsea.png", (224, 224))
    (logits,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"image": np.float32(x)}
    )
    np.testing.assert_allclose(logits, torch_logits(weights, x), atol=1e-4)


def test_tops():
    small = {"weights": None, "input_shape": (64, 32, 3)}
    assert ResNet18(False, **small).output_shape == (None, 2, 1, 512)
    assert ResNet18(False, pooling="max", **small).output_shape == (None, 512)
    model = ResNet18(classes=3, name="mine", **small)
    assert (model.output_shape, model.classes, model.name) == ((None, 3), None, "mine")


@pytest.mark.parametrize(
    "options", [{"classes": 10}, {"input_shape": (3, 64, 64)}, {"pooling": "max"}]
)
def test_wrong_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ResNet18(**options)


def test_foreign_files_are_refused(tmp_path):
    path, tensors = tmp_path / "w.safetensors", load_file(weights_of(ResNet18))
    with pytest.raises(DataError, match=r"Cannot read .*w\.safetensors"):
        ResNet18(weights=path)
    path.write_bytes(b"PK\x03\x04 a PyTorch pickle")
    with pytest.raises(DataError, match="as a safetensors file"):
        ResNet18(weights=path)
    save_file(tensors | {"layer1.2.conv1.weight": tensors["layer1.1.conv1.weight"]}, path)
    with pytest.raises(DataError, match=r"also has 'layer1\.2\.conv1\.weight'"):
        ResNet18(weights=path)
    with pytest.raises(DataError, match=r"of a resnet18: its 'layer1.*another shape"):
        ResNet18(weights=weights_of(ResNet50))
