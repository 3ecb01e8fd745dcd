"""Giving classifiers the ending of a network: one array of scores, and class names."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnet.interop.onnx.reading.files import OnnxGraph, Step
from xpnet.interop.onnx.reading.tensors import Unsupported

_ML = "ai.onnx.ml."
_LINKS = {"NONE": "Identity", "SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid"}
REWRITTEN = (f"{_ML}LinearClassifier", f"{_ML}LinearRegressor", f"{_ML}ZipMap")


def rewrite(source: OnnxGraph) -> None:
    """Drop predicted labels, which `predict_classes` gives, and spell out the linear models."""
    producers, labels = source.producers(), {}
    for title, name in source.outputs.items():
        if (step := producers.get(name)) and step.op == f"{_ML}ZipMap":
            source.outputs[title], source.classes[title] = step.inputs[0], _names(step)
        elif found := _label(source, producers, name):
            labels[title] = found
    for title, (scores, classes) in labels.items():
        if len(source.outputs) == 1:
            source.outputs[title] = scores
        elif len(source.outputs) == 2:
            del source.outputs[title]
        if classes and len(source.outputs) == 1:
            source.classes[next(iter(source.outputs))] = classes
    source.prune()
    _replace(source, functools.partial(_linear, source))
    _replace(source, functools.partial(_plainly, source, source.producers()))
    source.prune()


def _replace(source: OnnxGraph, rule: Callable[[Step], list[Step]]) -> None:
    pairs = [(old, new) for old in source.steps for new in rule(old)]
    source.steps = [dataclasses.replace(new, when=old.when) for old, new in pairs]


def _names(step: Step) -> list[Any]:
    return next((v for key, v in step.attributes.items() if key.startswith("classlabels")), [])


def _label(
    source: OnnxGraph, producers: dict[str, Step], name: str
) -> tuple[str, list[Any]] | None:
    """If a tensor is a predicted label, return the scores that it comes from, and the classes."""
    while (step := producers.get(name)) and step.op in ("Identity", "Cast", "Reshape"):
        name = step.inputs[0]
    if step is None:
        return None
    if step.op == f"{_ML}LinearClassifier" and name == step.outputs[0]:
        return step.outputs[1], _names(step)
    if step.op == f"{_ML}Binarizer" and len(source.outputs) == 2:
        before = producers.get(step.inputs[0])
        return (step.inputs[0], []) if before and before.op == "Sigmoid" else None
    if step.op == f"{_ML}ArrayFeatureExtractor" and step.inputs[0] in source.constants:
        before = producers.get(step.inputs[1])
        if before and before.op == "ArgMax":
            return before.inputs[0], source.constants[step.inputs[0]].ravel().tolist()
    return None


def _linear(source: OnnxGraph, step: Step) -> list[Step]:
    if step.op not in REWRITTEN[:2]:
        return [step]
    settings, result = step.attributes, step.outputs[-1]
    units = settings.get("targets") or len(_names(step))
    bias = np.array(settings.get("intercepts", [0] * units), "float32")
    if settings["post_transform"] not in _LINKS or bias.size != units:
        raise Unsupported(
            f"{step.op} is supported with a row of coefficients for each result, and a "
            f"post_transform among {', '.join(_LINKS)}"
        )
    kernel = np.array(settings["coefficients"], "float32").reshape(units, -1).T
    link = _LINKS[settings["post_transform"]]
    if link == "Sigmoid" and units == 2 and not (bias.sum() or kernel.sum(axis=1).any()):
        link, kernel, bias = "Softmax", kernel / 2, bias / 2  # The sigmoids of -z and z.
    weights, biases, product, total = (f"{result}:{part}" for part in ("w", "b", "xw", "z"))
    source.constants |= {weights: kernel, biases: bias}
    return [
        Step("MatMul", [step.inputs[0], weights], [product]),
        Step("Add", [product, biases], [total]),
        Step(link, [total], [result], {"axis": -1} if link == "Softmax" else {}),
    ]


def _plainly(source: OnnxGraph, producers: dict[str, Step], step: Step) -> list[Step]:
    """End in a bare Softmax where the file has an equivalent, so that a loss finds the logits."""
    before = [producers.get(name, Step("", [], [])) for name in step.inputs]
    ops = [each.op for each in before]
    if step.op == f"{_ML}Normalizer" and step.attributes["norm"] == "L1" and ops == ["Softmax"]:
        if before[0].attributes["axis"] == -1:
            return [Step("Identity", step.inputs, step.outputs)]
    elif step.op == "Sub" and ops[1:] == ["Log"]:
        # Spelt out, `x - log(sum(exp(x)))` loses the digits of results near 0.
        total = producers.get(before[1].inputs[0], step)
        terms = producers.get(total.inputs[0], step)
        axes = total.attributes.get("axes", source.constants.get(total.inputs[-1], ()))
        summed = total.op == "ReduceSum" and total.attributes["keepdims"] and np.size(axes) == 1
        if summed and (terms.op, terms.inputs) == ("Exp", step.inputs[:1]):
            return [
                Step("LogSoftmax", step.inputs[:1], step.outputs, {"axis": np.asarray(axes).item()})
            ]
    elif step.op == "Reshape" and step.outputs == ["variable"] and ops == ["Add", ""]:
        # skl2onnx puts all the targets of an MLPRegressor in one column.
        if np.array_equal(source.constants.get(step.inputs[1], ()), [-1, 1]):
            return [Step("Identity", step.inputs[:1], step.outputs)]
    elif (
        step.op == "Concat" and ops == ["Sub", "Sigmoid"] and before[0].inputs[1] == step.inputs[1]
    ):
        one, logit = source.constants.get(before[0].inputs[0]), before[1].inputs[0]
        added = producers.get(logit, step)
        bias = source.constants.get(added.inputs[-1])
        single = added.op == "Add" and bias is not None and bias.shape == (1, 1)
        if np.all(one == 1) and single and step.attributes["axis"] in (1, -1):
            pair = f"{logit}:pair"
            return [
                Step("Pad", [logit], [pair], {"pads": [1, 0], "axes": [-1], "mode": "constant"}),
                Step("Softmax", [pair], step.outputs, {"axis": -1}),
            ]
    return [step]
