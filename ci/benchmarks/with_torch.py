"""The workloads in PyTorch, tuned for speed."""

import torch
from torch import optim
from torch.nn import functional

from . import workloads as spec

ACTIVATIONS = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "elu": functional.elu_,
    "leaky_relu": lambda x: functional.leaky_relu_(x, 0.2),
}


class Lion(torch.optim.Optimizer):
    def __init__(self, weights, rate):
        super().__init__(weights, {"lr": rate})
        self.means = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        gradients = [weight.grad for weight in group["params"]]
        blends = torch._foreach_lerp(self.means, gradients, 0.1)
        torch._foreach_sign_(blends)
        torch._foreach_add_(group["params"], blends, alpha=-group["lr"])
        torch._foreach_lerp_(self.means, gradients, 0.01)


def _optimizer(name, weights, rate, gpu, fused):
    adam = (weights, rate, spec.ADAM_BETAS, spec.ADAM_EPSILON)
    return {
        "sgd": lambda: optim.SGD(weights, rate, fused=fused),
        "momentum": lambda: optim.SGD(weights, rate, 0.9, fused=fused),
        "adam": lambda: optim.Adam(*adam, fused=fused, capturable=gpu),
        "adamw": lambda: optim.AdamW(*adam, spec.WEIGHT_DECAY, fused=fused),
        "adamax": lambda: optim.Adamax(*adam, foreach=True),
        "nadam": lambda: optim.NAdam(*adam, foreach=True),
        "rmsprop": lambda: optim.RMSprop(weights, rate, 0.9, spec.ADAM_EPSILON, foreach=True),
        "adagrad": lambda: optim.Adagrad(weights, rate, initial_accumulator_value=0.1, fused=fused),
        "adadelta": lambda: optim.Adadelta(weights, rate, 0.95, spec.ADAM_EPSILON, foreach=True),
        "lion": lambda: Lion(weights, rate),
    }[name]()


def channels_first(x):
    """View images, and signals as images one row high, as PyTorch's layers take them."""
    return x if x.ndim < 3 else (x if x.ndim == 4 else x[:, None]).permute(0, 3, 1, 2)


class Network:
    """Takes images as `(n, channels, height, width)`, in either memory format."""

    def __init__(self, workload, device="cpu", dtype=torch.float32, channels_last=True, fused=True):
        self.layers, self.own_loss = workload.layers, workload.own_loss
        self.channels_last, self.training = channels_last, True
        self.flat = len(workload.shape) < 3
        self.dropout = functional.dropout
        self.pads_as_keras = False  # That costs a copy, where padding evenly is free.
        self.weights = [
            [self._convert(layer, array, device, dtype) for array in arrays]
            for layer, arrays in spec.initial_weights(workload)
        ]
        # After the first two come BatchNorm's running statistics.
        trained = [weight.requires_grad_() for layer in self.weights for weight in layer[:2]]
        self.optimizer = _optimizer(
            workload.optimizer, trained, workload.learning_rate, device == "cuda", fused
        )

    def _convert(self, layer, array, device, dtype):
        weight = torch.from_numpy(array).to(device, dtype)
        if weight.ndim < 3:
            return weight if isinstance(layer, spec.Embedding) else weight.t().contiguous()
        weight = weight if weight.ndim == 4 else weight[None]
        order = (2, 3, 0, 1) if isinstance(layer, spec.Depthwise) else (3, 2, 0, 1)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return weight.permute(order).clone(memory_format=layout)

    def _convolve(self, x, kernel, bias, stride, same):
        padding = [(size - 1) // 2 * same for size in kernel.shape[2:]]
        if same and self.pads_as_keras:
            sides = zip(x.shape[:1:-1], kernel.shape[:1:-1], strict=True)
            totals = [max(0, size - 1 - (n - 1) % stride) for n, size in sides]
            x, padding = functional.pad(x, [n for t in totals for n in (t // 2, t - t // 2)]), 0
        return functional.conv2d(x, kernel, bias, stride, padding, 1, x.shape[1] // kernel.shape[1])

    def _run(self, layers, x, weights):
        for layer in layers:
            x = self._apply(layer, x, weights)
        return x

    def _apply(self, layer, x, weights):
        pool = (1, 2) if self.flat else 2
        match layer:
            case spec.Dense():
                return functional.linear(x, *weights.pop(0))
            case spec.Conv():
                return self._convolve(x, *weights.pop(0), layer.stride, layer.padding == "same")
            case spec.Depthwise():
                return self._convolve(x, *weights.pop(0), layer.stride, True)
            case spec.Transposed():
                return functional.conv_transpose2d(x, *weights.pop(0), 2, layer.size // 2 - 1)
            case spec.Embedding():
                return channels_first(functional.embedding(x, *weights.pop(0)))
            case spec.SideBySide():
                return torch.cat([self._apply(conv, x, weights) for conv in layer.branches], 1)
            case spec.Residual():
                return self._run(layer.layers, x, weights) + self._run(layer.shortcut, x, weights)
            case spec.Activation():
                return ACTIVATIONS[layer.name](x)
            case spec.MaxPool():
                return functional.max_pool2d(x, pool)
            case spec.AveragePool():
                return functional.avg_pool2d(x, pool)
            case spec.GlobalAverage():
                return functional.adaptive_avg_pool2d(x, 1).flatten(1)
            case spec.BatchNorm():
                scale, shift, mean, variance = weights.pop(0)
                momentum = 1 - spec.NORM_MOMENTUM
                return functional.batch_norm(
                    x, mean, variance, scale, shift, self.training, momentum, spec.NORM_EPSILON
                )
            case spec.LayerNorm():
                last = x.movedim(1, x.ndim - 1)
                last = functional.layer_norm(
                    last, [int(x.shape[1])], *weights.pop(0), spec.NORM_EPSILON
                )
                return last.movedim(x.ndim - 1, 1)
            case spec.GroupNorm():
                return functional.group_norm(x, layer.groups, *weights.pop(0), spec.NORM_EPSILON)
            case spec.Gate():
                slope, shift = (w.view(-1, *[1] * (x.ndim - 2)) for w in weights.pop(0))
                return x * torch.addcmul(shift, slope, x).sigmoid_()
            case spec.Dropout():
                return self.dropout(x, layer.rate) if self.training else x
            case spec.Flatten():
                # In memory order, which is free. Channels last is also Keras's order.
                return (x.permute(0, 2, 3, 1) if self.channels_last else x).flatten(1)
        raise TypeError(f"Unknown layer {layer!r}")

    def logits(self, x):
        return self._run(self.layers, x, list(self.weights))

    def loss(self, x, y):
        if not self.own_loss:
            return functional.cross_entropy(self.logits(x), y)
        surprise = functional.cross_entropy(self.logits(x), y, reduction="none")
        return (1 - torch.exp(-surprise) + surprise).mean()

    def descend(self, loss):
        self.optimizer.zero_grad(set_to_none=True)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class Trainer:
    def __init__(
        self,
        workload,
        x,
        y,
        gpu,
        *,
        compiled=False,
        graph=False,
        channels_last=True,
        tuned=True,
        tf32=False,
    ):
        torch.set_flush_denormal(tuned)
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        if not tf32:  # Otherwise its defaults stand.
            torch.backends.cudnn.allow_tf32 = False
            torch.backends.cuda.matmul.allow_tf32 = False
        self.device = "cuda" if gpu else "cpu"
        self.network = Network(
            workload, self.device, channels_last=channels_last, fused=tuned or None
        )
        self.x, self.y = torch.from_numpy(x).to(self.device), torch.from_numpy(y).to(self.device)
        self.permute_batches = channels_last
        if not channels_last:
            self.x = channels_first(self.x).clone(memory_format=torch.contiguous_format)
        self.batches = torch.arange(len(x), device=self.device).view(-1, workload.batch_size)
        self.run_epoch = self._replay_epoch if graph else self._eager_epoch
        self.graph = None
        if compiled:
            self._loss = torch.compile(self._loss, fullgraph=True, dynamic=False)
            self._step(self.batches[0])

    def _loss(self, rows):
        x = self.x.index_select(0, rows)
        x = channels_first(x) if self.permute_batches else x
        return self.network.loss(x, self.y.index_select(0, rows))

    def _step(self, rows):
        return self.network.descend(self._loss(rows))

    def _eager_epoch(self):
        for rows in self.batches.unbind():
            loss = self._step(rows)
        return loss

    def _capture(self):
        """Record a step that finds its own batch, so an epoch is nothing but replays."""
        self.position = torch.zeros(1, dtype=torch.int64, device=self.device)

        def next_step():
            loss = self._step(self.batches.index_select(0, self.position)[0])
            self.position.add_(1)
            return loss

        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                next_step()
        torch.cuda.synchronize()
        self.network.optimizer.zero_grad(set_to_none=True)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.last_loss = next_step()

    def _replay_epoch(self):
        # Captured on first use, when the GPU is free for cuDNN to time its algorithms.
        if self.graph is None:
            self._capture()
        self.position.zero_()
        for _ in range(len(self.batches)):
            self.graph.replay()
        return self.last_loss

    def fit(self, epochs):
        for _ in range(epochs):
            self.batches.view(-1).copy_(torch.randperm(len(self.x), device=self.device))
            loss = self.run_epoch()
        return loss.item()

    def device_bytes(self):
        return torch.cuda.memory_reserved()
