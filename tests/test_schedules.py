import numpy as np
import pytest

import xpnet
from nets import compiled, echo
from numerics import require, run
from stepping import stepper
from xpnet import schedules
from xpnet.errors import TraceError
from xpnet.optimizers import SGD


def torch_rates(make, rate, steps):
    torch = require("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], rate)
    scheduler, rates = make(torch.optim.lr_scheduler, optimizer), [optimizer.param_groups[0]["lr"]]
    for _ in range(steps - 1):
        optimizer.step()
        scheduler.step()
        rates.append(optimizer.param_groups[0]["lr"])
    return rates


CASES = [
    (schedules.StepDecay(0.5, 41, 0.3), lambda s, o: s.StepLR(o, 41, 0.3)),
    (schedules.ExponentialDecay(0.5, 2, 0.81), lambda s, o: s.ExponentialLR(o, 0.9)),
    (
        schedules.PiecewiseConstantDecay([3, 9], [0.5, 0.05, 0.005]),
        lambda s, o: s.MultiStepLR(o, [4, 10]),
    ),
    (schedules.CosineDecay(0.5, 99, 0.1), lambda s, o: s.CosineAnnealingLR(o, 99, 0.05)),
    (schedules.OneCycle(0.5, 100), lambda s, o: s.OneCycleLR(o, 0.5, 100)),
    (
        schedules.OneCycle(0.5, 100, 0.125, 4, 10),
        lambda s, o: s.OneCycleLR(o, 0.5, 100, pct_start=0.125, div_factor=4, final_div_factor=10),
    ),
]


def test_rates_match_torch_traced_and_on_the_host(backend):
    traced = run(backend, lambda steps: [schedule(steps) for schedule, _ in CASES], np.arange(100))
    for (schedule, rival), rates in zip(CASES, traced, strict=True):
        expected, host = torch_rates(rival, 0.5, 100), [schedule(step) for step in range(100)]
        np.testing.assert_allclose([rates, host], [expected] * 2, rtol=3e-5)


def test_warm_up_comes_before_the_decay_and_the_last_rate_stays():
    steps = [0, 2, 4, 9, 14, 1000]
    to_target = schedules.CosineDecay(1, 10, 0.2, warmup_target=5, warmup_steps=4)
    assert [to_target(step) for step in steps] == pytest.approx([1, 3, 5, 3, 1, 1])
    from_zero = schedules.CosineDecay(4, 10, warmup_steps=4)
    assert [from_zero(step) for step in steps] == pytest.approx([0, 2, 4, 2, 0, 0])
    assert schedules.OneCycle(25, 10)(1000) == pytest.approx(1e-4)
    assert [schedules.OneCycle(2, total)(0) for total in (1, 2, 3)] == [2, 2, 2]


def test_every_update_of_a_fit_gets_its_own_rate_from_one_program(backend, monkeypatch):
    model = echo(
        backend,
        1,
        loss=lambda y_true, y_pred: y_pred[:, 0],
        optimizer=SGD(schedules.ExponentialDecay(1, 1, 0.5)),
    )
    model.fit([0.0] * 2, [0.0] * 2, batch_size=1, verbose=0)
    monkeypatch.delattr("xpnet.compiled.build_program")
    model.optimizer.scale_learning_rate(4)
    model.fit([0.0] * 2, [0.0] * 2, batch_size=1, verbose=0)
    assert model.get_weights()[1].item() == pytest.approx(-(1 + 0.5 + 4 * (0.25 + 0.125)))
    assert model.optimizer.learning_rate == pytest.approx(4 / 16)


def test_a_function_is_a_schedule_that_stops_at_zero_until_it_is_replaced(backend):
    optimizer = SGD(lambda step: 2 - step)
    weight, step = stepper(backend, optimizer, [0.0])
    for _ in range(5):
        step([1])
    assert (weight.numpy().item(), optimizer.learning_rate) == (-3, 0)
    optimizer.learning_rate = 4
    step([1])
    assert (weight.numpy().item(), optimizer.schedule) == (-7, None)


def test_the_next_step_obeys_a_changed_attribute_of_your_own_schedule(backend):
    class Root(schedules.LearningRateSchedule):
        scale = 1.0

        def rate(self, step):
            return self.scale * xpnet.array_namespace(step).sqrt(step + 3)

    schedule = Root()
    weight, step = stepper(backend, SGD(schedule), [0.0])
    step([0])
    schedule.scale = 5
    step([1])
    assert weight.numpy().item() == -10


def test_schedules_that_cannot_work_are_refused():
    optimizer = SGD(0.5)
    for function in (lambda step: 1 if step < 5 else 0.1, lambda epoch, rate: rate):
        with pytest.raises(TraceError, match="LearningRateScheduler"):
            optimizer.learning_rate = function
    with pytest.raises(ValueError, match="first learning_rate"):
        optimizer.learning_rate = lambda step: 1 / step
    assert (optimizer.learning_rate, optimizer.schedule) == (0.5, None)
    with pytest.raises(ValueError, match="decay_steps"):
        schedules.CosineDecay(0.1, 0)
    with pytest.raises(ValueError, match="pct_start"):
        schedules.OneCycle(0.1, 10).pct_start = 30
    with pytest.raises(ValueError, match="must increase"):
        schedules.PiecewiseConstantDecay([5, 5], [3, 2, 1])
    with pytest.raises(ValueError, match="needs 2 values"):
        schedules.PiecewiseConstantDecay([5], [1])


@pytest.mark.parametrize("kind", [schedules.CosineDecay, schedules.OneCycle])
def test_a_curve_of_no_given_length_spans_each_fit(backend, kind):
    optimizer = SGD(kind(0.5), gradient_accumulation_steps=2)
    model = echo(backend, 1, loss=lambda y_true, y_pred: y_pred[:, 0], optimizer=optimizer)
    with pytest.raises(ValueError, match="takes its length from fit"):
        model.train_on_batch([0.0], [0.0])
    rates = [kind(0.5, 12)(step) for step in range(12)]  # 9 rows, 5 batches, 3 updates an epoch.
    options = {"epochs": 4, "batch_size": 2, "validation_split": 0.25, "verbose": 0}
    model.fit([0.0] * 12, [0.0] * 12, **options)
    assert model.get_weights()[1].item() == pytest.approx(-sum(rates))
    model.fit([0.0] * 12, [0.0] * 12, initial_epoch=1, **options)
    assert model.get_weights()[1].item() == pytest.approx(-sum(rates + rates[3:]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [schedules.CosineDecay, schedules.OneCycle])
def test_training_on_after_a_schedule_has_run_out_warns(backend, kind):
    x, y = np.eye(2)[[0, 1] * 4], np.array([0, 1] * 4)
    model = echo(backend, 2, optimizer=SGD(kind(0.1)))
    for _ in range(2):
        model.fit(x, y, epochs=2, batch_size=2, verbose=0)
    with pytest.warns(UserWarning, match="has run its 8 steps"):
        model.train_on_batch(x, y)
    model.optimizer.learning_rate = kind(0.1, 8)  # Counted from the optimizer's first update.
    with pytest.warns(UserWarning, match="has run its 8 steps"):
        model.fit(x, y, batch_size=2, verbose=0)
    model.optimizer.learning_rate = schedules.CosineDecay(0.1, 8, alpha=0.1)
    model.fit(x, y, batch_size=2, verbose=0)
    model.optimizer.learning_rate = schedules.CosineDecay(0.1, warmup_steps=5)
    with pytest.warns(UserWarning, match="makes 4 updates"):
        model.fit(x, y, batch_size=2, verbose=0)


CURVES = {
    "cosine": lambda: schedules.CosineDecay(0.5, 10, warmup_steps=2),
    "cycle": lambda: schedules.OneCycle(0.5, 12),
    "steps": lambda: schedules.StepDecay(0.5, 2, 0.5),
    "pieces": lambda: schedules.PiecewiseConstantDecay([3, 7], [0.5, 0.25, 0.125]),
    "function": lambda: lambda step: 1 / (step + 1),
}
NINE_ROWS = np.zeros(9), np.zeros(9)  # In pairs, with two batches an update: 3 updates an epoch.


def descending(backend, schedule, kind=SGD):
    """A model whose bias has the gradient 1, and so falls by the sum of the rates."""
    optimizer = kind(schedule, gradient_accumulation_steps=2)
    model = compiled(backend, [xpnet.Input((1,)), xpnet.layers.Dense(1)], "mae", optimizer)
    model.set_weights([np.ones((1, 1)), np.array([8])])
    return model


def fall(model):
    return 8 - model.get_weights()[1].item()


@pytest.mark.parametrize("kind", [SGD, xpnet.optimizers.Adam])  # Adam's debiased step is the rate.
@pytest.mark.parametrize("curve", CURVES)
def test_a_fresh_optimizer_joins_the_curve_at_initial_epoch(backend, curve, kind):
    rates = [CURVES[curve]()(step) for step in range(12)]
    model = descending(backend, CURVES[curve](), kind)
    model.fit(*NINE_ROWS, batch_size=2, initial_epoch=2, epochs=3, verbose=0)
    assert fall(model) == pytest.approx(sum(rates[6:9]), abs=1e-4)
    assert model.optimizer.iterations == 3
    assert model.optimizer.learning_rate == pytest.approx(rates[9])


@pytest.mark.parametrize("initial_epoch", [0, 2, 7])
def test_an_optimizer_that_has_made_updates_keeps_its_place(backend, tmp_path, initial_epoch):
    rates = [CURVES["cycle"]()(step) for step in range(12)]
    model = descending(backend, CURVES["cycle"]())
    model.fit(*NINE_ROWS, batch_size=2, initial_epoch=1, epochs=2, verbose=0)
    model.save(tmp_path / "whole.xpnet")
    model.save(tmp_path / "bare.xpnet", include_optimizer=False)
    assert xpnet.load(tmp_path / "bare.xpnet").optimizer.learning_rate == pytest.approx(rates[0])
    for each in (model, xpnet.load(tmp_path / "whole.xpnet")):
        span = {"initial_epoch": initial_epoch, "epochs": initial_epoch + 1}
        each.fit(*NINE_ROWS, batch_size=2, verbose=0, **span)
        assert fall(each) == pytest.approx(sum(rates[3:9]), abs=1e-5)


def test_a_checkpoint_keeps_the_place_where_a_schedule_was_joined(backend, tmp_path):
    for epochs in (2, 3):
        model = descending(backend, CURVES["cycle"]())
        options = {"initial_epoch": 1, "epochs": epochs, "checkpoint": tmp_path}
        model.fit(*NINE_ROWS, batch_size=2, verbose=0, **options)
    assert fall(model) == pytest.approx(sum(map(CURVES["cycle"](), range(3, 9))), abs=1e-5)


def test_a_source_without_a_length_is_counted_and_gives_the_same_batches(backend):
    generator, drawn = np.random.default_rng(0), []

    def batches():
        for _ in range(5):
            drawn.append(generator.random())
            yield np.zeros(2), np.zeros(2)

    model = descending(backend, CURVES["cycle"]())
    model.fit(batches, initial_epoch=2, epochs=3, verbose=0)
    assert fall(model) == pytest.approx(sum(map(CURVES["cycle"](), range(6, 9))), abs=1e-5)
    assert drawn[-5:] == np.random.default_rng(0).random(5).tolist()


def test_a_source_is_counted_once_for_all_optimizers():
    class Twice(xpnet.Sequential):
        def train_step(self, data):
            for optimizer in self.optimizer, self.other:
                optimizer.apply([weight.value for weight in self.weights], self.weights)
            return {"loss": xpnet.ops.mean(self(data[0]))}

    def batches():
        passes.append(None)
        yield np.zeros((2, 1)), np.zeros(2)

    def passes_from(epoch):
        passes.clear()
        model = Twice([xpnet.Input((1,)), xpnet.layers.Dense(1)])
        first, model.other = (SGD(schedules.ExponentialDecay(0.1, 10, 0.5)) for _ in range(2))
        model.compile(first, jit=False)
        model.fit(batches, initial_epoch=epoch, epochs=epoch + 1, verbose=0)
        return len(passes)

    passes = []
    assert (passes_from(0), passes_from(1)) == (1, 3)  # A first look, the count and the epoch.
