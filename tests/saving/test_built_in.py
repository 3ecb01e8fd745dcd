"""Every built-in layer, loss, metric, optimizer and schedule survives a file."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpnet
from saved_models import LABELS, X, Y, assert_trains_alike, classifier, reloaded, train
from xpnet import activations, initializers, layers, losses, metrics, optimizers, schedules


def classes(module, *bases):
    found = {getattr(module, name) for name in module.__all__}
    return sorted((k for k in found if inspect.isclass(k) and k not in bases), key=str)


# By the start of a class's name: arguments, none of which is the default.
LAYERS = {
    "TimeDistributed": ([layers.Dense(2)], {}),
    "Activation": (["mish"], {}),
    "ActivityReg": ([0.1, 0.2], {}),
    "AlphaDropout": ([0.4], {"seed": 3}),
    "Attention": ([True, "concat", 0.3], {"seed": 3}),
    "AdditiveAttention": ([], {"dropout": 0.3}),
    "MultiHeadAttention": ([2, 3, 4, 0.3], {"use_gate": True, "kernel_regularizer": "l2"}),
    "Bidirectional": ([layers.LSTM(2, dropout=0.3), "mul"], {}),
    "GRU": ([2, "relu"], {"reset_after": False, "recurrent_dropout": 0.3, "seed": 3}),
    "LSTM": ([2], {"recurrent_regularizer": "l2", "unit_forget_bias": False}),
    "RNN": ([layers.GRUCell(2), True], {"go_backwards": True}),
    "SimpleRNN": ([2, None, False], {"dropout": 0.3}),
    "StackedRNNCells": ([[layers.GRUCell(2), layers.LSTMCell(3)]], {}),
    "Dot": ([(1, 2)], {"normalize": True}),
    "EinsumDense": (["...a,abc->...bc", (3, 2)], {"bias_axes": "b"}),
    "GaussianDropout": ([0.4], {}),
    "RMSNorm": ([[1, 2]], {}),
    "RepeatVector": ([2], {}),
    "Spectral": ([layers.Conv2D(2, 3), 2], {}),
    "UnitNorm": ([1], {}),
    "CategoryEncoding": ([4, "one_hot"], {}),
    "IntegerLookup": ([], {"vocabulary": [3, 1], "mask_token": 0, "output_mode": "one_hot"}),
    "StringLookup": ([], {"vocabulary": ["3", "1"], "num_oov_indices": 2}),
    "TextVectorization": ([], {"vocabulary": ["3", "1 2"], "split": None, "ngrams": 2}),
    "AveragePooling": ([3], {"strides": 2, "padding": "same"}),
    "MaxPooling": ([3], {"strides": 2, "ceil_mode": True}),
    "BatchNorm": ([], {"momentum": 0.5, "center": False}),
    "Concatenate": ([], {"axis": 1}),
    "Conv": ([2, 3], {"strides": 2, "activation": activations.elu}),
    "Cropping": ([1], {}),
    "Dense": ([3], {"kernel_regularizer": xpnet.regularizers.L2(0.5), "use_bias": False}),
    "Depthwise": ([3], {"depth_multiplier": 2}),
    "Dropout": ([0.4], {"seed": 3}),
    "ELU": ([0.5], {}),
    "Embedding": ([4, 2], {"weights": np.arange(8.0).reshape(4, 2)}),
    "GaussianNoise": ([0.5], {}),
    "Global": ([], {"keepdims": True}),
    "GroupNorm": ([2], {"epsilon": 0.1}),
    "Operation": (["roll", [None, 1], {"axis": 2}], {}),
    "Lambda": ([activations.elu], {}),
    "LayerNorm": ([], {"axis": [1, 2]}),
    "LeakyReLU": ([0.1], {}),
    "MLPEnsemble": ([3, 2, [5, 4], [[], np.arange(4) / 3]], {"dropout": 0.5}),
    "Normalization": ([], {"mean": np.array([1.0, 2.0]), "variance": [4.0, 9.0]}),
    "PReLU": ([initializers.Constant(0.2)], {"shared_axes": [1]}),
    "Permute": ([(2, 1, 3)], {}),
    "CenterCrop": ([3, 2], {}),
    "Resizing": ([3, 5, "bicubic"], {"antialias": True, "pad_to_aspect_ratio": True}),
    "RandomBrightness": ([(0.1, 0.2), (0, 4)], {}),
    "RandomColorJitter": ([(0, 4), 0.1, 0.2, 0.3, 0.4], {"seed": 3}),
    "RandomContrast": ([(0.1, 0.4)], {}),
    "RandomGrayscale": ([0.9], {}),
    "RandomHue": ([0.3], {}),
    "RandomSaturation": ([0.3], {}),
    "RandomCrop": ([3, 2], {}),
    "RandomFlip": (["vertical"], {}),
    "RandomRotation": ([0.2], {"fill_mode": "constant"}),
    "RandomTranslation": ([0.3, (0.1, 0.4)], {"fill_mode": "constant"}),
    "RandomZoom": ([0.3, (0.1, 0.4)], {}),
    "ReLU": ([2.0, 0.1, 0.5], {}),
    "Rescaling": ([np.float32(0.1), [1, 2]], {}),
    "Reshape": ([(-1, 8)], {}),
    "Separable": ([3, 2], {"padding": "same"}),
    "Softmax": ([1], {}),
    "SpatialDropout": ([0.5], {}),
    "UpSampling": ([3], {"interpolation": "bilinear"}),
    "ZeroPadding": ([2], {}),
}


@pytest.mark.parametrize("kind", classes(layers, layers.Layer, layers.InputLayer, layers.Wrapper))
def test_layers(kind, tmp_path):
    starts = (entry for start, entry in LAYERS.items() if kind.__name__.startswith(start))
    args, options = next(starts, ([], {}))
    rank = 0 if kind in (layers.MLPEnsemble, layers.RepeatVector) else getattr(kind, "rank", 2)
    is_cell = "Cell" in kind.__name__
    rank = 1 if is_cell or issubclass(kind, layers.RNN | layers.Bidirectional) else rank
    channels = 3 if issubclass(kind, layers.augmentation.colours.Colouring) else 2
    x = np.random.default_rng(0).integers(4, size=(2, *[4] * rank, channels))
    x = x[:, 0, 0].astype(str) if (text := issubclass(kind, layers.text.TextReader)) else x
    inputs, layer = xpnet.Input(x.shape[1:], dtype=str if text else None), kind(*args, **options)
    layer = layers.RNN(layer) if is_cell else layer
    merges = isinstance(layer, layers.merging.Merge | layers.Attention)
    given = [[inputs, layers.ELU()(inputs)] if merges else inputs]
    model = xpnet.Model(inputs, layer(*given * (2 if kind is layers.MultiHeadAttention else 1)))
    model(x, training=True)
    loaded = reloaded(model, tmp_path)
    assert loaded.outline() == model.outline()
    assert [each.name for each in loaded.layers] == [each.name for each in model.layers]
    for training in (False, True):
        np.testing.assert_array_equal(loaded(x, training=training), model(x, training=training))
    assert loaded.penalty() == model.penalty()


def test_activations_and_initializers(tmp_path):
    names = [name for name in activations.__all__ if name not in ("get", "glu", "threshold")]
    functions = [getattr(activations, name) for name in (*names, "glu")]  # It halves the width.
    kinds = classes(initializers, initializers.Initializer)
    stack = [layers.Dense(2, kernel_initializer=kind()) for kind in kinds]
    model = xpnet.Sequential([xpnet.Input((4,)), *stack, *map(layers.Activation, functions)])
    loaded = reloaded(model, tmp_path)
    assert [layer.activation for layer in loaded.layers[len(stack) :]] == functions
    assert loaded.outline() == model.outline()


SETTINGS = {"label_smoothing": 0.1, "delta": 0.3, "gamma": 1.5, "k": 2, "beta": 3.0, "curve": "PR"}
SETTINGS |= {"fn": losses.huber, "num_classes": 3, "target_class_ids": [0, 1], "reduction": "sum"}
MEASURES = classes(losses, losses.Loss) + classes(
    metrics,
    metrics.Metric,
    metrics.Mean,
    metrics.Sum,
    metrics.ConfusionMatrix,
    metrics.ClassificationReport,
)


@pytest.mark.parametrize("kind", MEASURES, ids=lambda k: f"{k.__module__}.{k.__name__}")
def test_losses_and_metrics(kind, tmp_path):
    takes, name = inspect.signature(kind).parameters, kind.__name__
    measure = kind(**{key: value for key, value in SETTINGS.items() if key in takes}, name="mine")
    y = np.unique(LABELS, return_inverse=True)[1]
    y = y if name.startswith(("Sparse", "IoU", "MeanIoU")) else np.eye(3)[y]
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(3)])
    if name == "Poisson":
        model.add(layers.Activation("exponential"))
    if name in ("Dice", "Tversky"):
        model.add(layers.Activation("softmax"))
    if isinstance(measure, losses.Loss):
        model.compile("sgd", measure, jit=False)
    else:
        loss = "binary_crossentropy" if name.startswith("Binary") else "crossentropy"
        model.compile("sgd", loss, [measure], weighted_metrics=[measure], jit=False)
    expected = model.evaluate(X, y, return_dict=True)
    assert reloaded(model, tmp_path).evaluate(X, y, return_dict=True) == expected


@pytest.mark.parametrize("kind", classes(optimizers, optimizers.Optimizer))
def test_optimizers(kind, tmp_path):
    extras = {"momentum": 0.5, "amsgrad": True, "centered": True}
    extras = {k: v for k, v in extras.items() if k in inspect.signature(kind).parameters}
    model = classifier(kind(0.05, weight_decay=0.1, global_clipnorm=0.5, **extras))
    train(model)
    assert_trains_alike(reloaded(model, tmp_path), model)


SCHEDULES = {
    schedules.CosineDecay: (0.1, 20, 0.1),
    schedules.ExponentialDecay: (0.1, 2, 0.5),
    schedules.CosineDecayRestarts: (0.1, 2, 1.5, 0.5),
    schedules.InverseTimeDecay: (0.1, 2, 0.5),
    schedules.PolynomialDecay: (0.1, 3, 0.01, 2.0, True),
    schedules.OneCycle: (0.1, None, 0.3, 5.0, 2.0),
    schedules.PiecewiseConstantDecay: ([1, 4], [0.1, 0.05, 0.01]),
    schedules.StepDecay: (0.1, 2),
}


@pytest.mark.parametrize("kind", classes(schedules, schedules.LearningRateSchedule))
def test_schedules(kind, tmp_path):
    model = classifier(optimizers.SGD(kind(*SCHEDULES[kind])))
    train(model)
    model.optimizer.scale_learning_rate(0.5)
    loaded = reloaded(model, tmp_path)
    assert loaded.optimizer.learning_rate == model.optimizer.learning_rate
    assert_trains_alike(loaded, model)


def test_averages_and_half_accumulated_gradients(backend, tmp_path):
    optimizer = optimizers.Adam(0.1, use_ema=True, gradient_accumulation_steps=2)
    model = classifier(optimizer, backend.jit)
    for _ in range(5):
        model.train_on_batch(X[:8], LABELS[:8])
    loaded = reloaded(model, tmp_path)
    assert (loaded.optimizer.pending, loaded.optimizer.iterations) == (1, 2)
    assert loaded.backend == backend.backend
    assert_trains_alike(loaded, model)


def test_loss_functions_and_several_outputs(tmp_path):
    a, b = xpnet.Input((4,)), xpnet.Input((4,), dtype="float64")
    outputs = {"kind": layers.Dense(3)(a + b), "size": layers.Dense(1)(b)}
    model = xpnet.Model({"a": a, "b": b}, outputs)
    loss = {"kind": "crossentropy", "size": losses.huber}
    model.compile("adam", loss, {"kind": ["accuracy"]}, jit=False, loss_weights={"size": 0.3})
    x, y = {"a": X, "b": X[::-1]}, {"kind": LABELS, "size": Y}
    train(model, x, y)
    loaded = reloaded(model, tmp_path)
    assert loaded.classes == {"kind": ["cat", "dog", "eel"]}
    assert train(loaded, x, y) == train(model, x, y)


FINDS_ALL = """
import json, sys
from xpnet.storage import names
for name in json.load(open(sys.argv[1]))["signatures"]:
    assert names.name_of(names.built_in(name)) == name
"""


def test_a_fresh_process_finds_every_class_by_a_name_of_its_own():
    subprocess.run(
        [sys.executable, "-c", FINDS_ALL, Path(__file__).parent / "files" / "signatures.json"],
        check=True,
    )
