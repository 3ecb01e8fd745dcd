"""What `train_step` and its relatives do in a model that overrides only some of them."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from xpnet._base.tracebacks import warn
from xpnet.backends import Array
from xpnet.data.batch_parts import unpack_x_y_sample_weight
from xpnet.graph.tracing import leaves
from xpnet.layers import added_losses
from xpnet.layers.internals import all_layers
from xpnet.measures.base import is_idle
from xpnet.network.network import network_of
from xpnet.network.own_methods import OwnMethods
from xpnet.objectives.step_logs import flattened
from xpnet.transforms import jit, value_and_grad

if TYPE_CHECKING:
    from xpnet.models import Model


def train_step(model: Model, data: Any) -> dict[str, Any]:
    (x, y, sample_weight), weights = unpack_x_y_sample_weight(data), model.trainable_weights
    scored = value_and_grad(loss_and_outputs, wrt=weights, has_aux=True)
    (loss, y_pred), gradients = scored(x, y, sample_weight, model=model, training=True)
    if len(model.trainable_weights) > len(weights):  # That call has built the model.
        return train_step(model, data)
    if weights:
        model.optimizer.apply(gradients, weights, rows=_rows(x))
    else:
        warn(f"{model!r} has no trainable weights, so training changes none.")
    return _logs(model, loss, x, y, y_pred, sample_weight)


def test_step(model: Model, data: Any) -> dict[str, Any]:
    x, y, sample_weight = unpack_x_y_sample_weight(data)
    # Also on real arrays, only a trace shows whether the model gives logits.
    loss, y_pred = jit(loss_and_outputs, compile=False)(x, y, sample_weight, model, False)
    return _logs(model, loss, x, y, y_pred, sample_weight)


def loss_and_outputs(
    x: Any, y: Any, sample_weight: Any, model: Model, training: bool
) -> tuple[Array, Any]:
    y_pred = model(x, training=training)
    takes_training = "training" in inspect.signature(model.compute_loss).parameters
    options = {"training": training} if takes_training else {}
    return model.compute_loss(x, y, y_pred, sample_weight, **options), y_pred


def _logs(model: Model, loss: Array, x: Any, y: Any, y_pred: Any, weights: Any) -> dict[str, Any]:
    network_of(model).scores.add_loss(loss, y_pred, _rows(x))
    return model.compute_metrics(x, y, y_pred, sample_weight=weights)


def _rows(x: Any) -> Any:
    return next(part for part in leaves(x) if part is not None).shape[0]


def compute_loss(model: Model, y: Any, y_pred: Any, sample_weight: Any) -> Array:
    network = network_of(model)
    compiled = network.scores.compute_loss(y, y_pred, sample_weight)
    terms = [term for term in (compiled, model.penalty()) if term is not None]
    # The weights' penalties alone would only shrink the weights, whatever the data.
    sees_data = compiled is not None or any(map(added_losses.terms_of, all_layers(model)))
    if not (terms and (sees_data or network.has_own("compute_loss"))):
        raise ValueError(
            f"{model!r} has no loss to compute. Give compile a loss, such as 'crossentropy' or "
            "'mse', call add_loss in a layer, or override compute_loss. With a train_step of "
            "your own, override test_step too for validation and evaluate."
        )
    return sum(terms[1:], terms[0])


def metrics_result(model: Model) -> dict[str, Any]:
    network = network_of(model)
    if network.settings:
        network.scores.require_results()
    found = (each for each in OwnMethods(network).reported_metrics() if not is_idle(each))
    return flattened({metric.name: metric.result() for metric in found})
