"""The workloads in PyTorch, tuned for speed."""

import torch
from torch.nn import functional

from . import workloads as spec


class Network:
    """Takes images as `(n, channels, height, width)`, in either memory format."""

    def __init__(self, workload, device="cpu", dtype=torch.float32, channels_last=True):
        self.layers = workload.layers
        self.channels_last = channels_last
        self.dropout = functional.dropout
        self.weights = [
            [self._convert(array, device, dtype) for array in layer]
            for layer in spec.initial_weights(workload)
        ]
        # After the first two come BatchNorm's running statistics.
        trained = [weight.requires_grad_() for layer in self.weights for weight in layer[:2]]
        rate = workload.learning_rate
        if workload.optimizer == "adam":
            self.optimizer = torch.optim.Adam(
                trained,
                rate,
                spec.ADAM_BETAS,
                spec.ADAM_EPSILON,
                fused=True,
                capturable=device == "cuda",
            )
        else:
            self.optimizer = torch.optim.SGD(trained, rate, fused=True)

    def _convert(self, array, device, dtype):
        weight = torch.from_numpy(array).to(device, dtype)
        if weight.ndim < 4:
            return weight.t().contiguous()
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return weight.permute(3, 2, 0, 1).clone(memory_format=layout)

    def _apply(self, layer, x, weights):
        match layer:
            case spec.Dense():
                return functional.linear(x, *weights.pop(0))
            case spec.Conv():
                padding = layer.size // 2 if layer.padding == "same" else 0
                return functional.conv2d(x, *weights.pop(0), padding=padding)
            case spec.SideBySide():
                return torch.cat([self._apply(conv, x, weights) for conv in layer.branches], 1)
            case spec.Activation():
                return x.relu_() if layer.name == "relu" else x.tanh_()
            case spec.MaxPool():
                return functional.max_pool2d(x, 2)
            case spec.BatchNorm():
                scale, shift, mean, variance = weights.pop(0)
                momentum = 1 - spec.NORM_MOMENTUM
                return functional.batch_norm(
                    x, mean, variance, scale, shift, True, momentum, spec.NORM_EPSILON
                )
            case spec.Dropout():
                return self.dropout(x, layer.rate)
            case spec.Flatten():
                # In memory order, which is free. Channels last is also Keras's order.
                return (x.permute(0, 2, 3, 1) if self.channels_last else x).flatten(1)
        raise TypeError(f"Unknown layer {layer!r}")

    def loss(self, x, y):
        weights = list(self.weights)
        for layer in self.layers:
            x = self._apply(layer, x, weights)
        return functional.cross_entropy(x, y)

    def descend(self, loss):
        self.optimizer.zero_grad(set_to_none=True)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class Trainer:
    def __init__(self, workload, x, y, gpu, *, compiled=False, graph=False, channels_last=True):
        torch.set_flush_denormal(True)
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        self.device = "cuda" if gpu else "cpu"
        self.network = Network(workload, self.device, channels_last=channels_last)
        self.x, self.y = torch.from_numpy(x).to(self.device), torch.from_numpy(y).to(self.device)
        self.permute_batches = x.ndim == 4 and channels_last
        if x.ndim == 4 and not channels_last:
            self.x = self.x.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)
        self.batches = torch.arange(len(x), device=self.device).view(-1, workload.batch_size)
        self.run_epoch = self._replay_epoch if graph else self._eager_epoch
        self.graph = None
        if compiled:
            self._loss = torch.compile(self._loss, fullgraph=True, dynamic=False)
            self._step(self.batches[0])

    def _loss(self, rows):
        x = self.x.index_select(0, rows)
        x = x.permute(0, 3, 1, 2) if self.permute_batches else x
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
