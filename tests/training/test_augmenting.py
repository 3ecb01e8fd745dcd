"""Images move together with their masks, or training is refused."""

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, compiled
from numerics import sample
from xpnet import layers
from xpnet.callbacks import LambdaCallback, ModelCheckpoint
from xpnet.errors import ModelFileError, ShapeError
from xpnet.layers import Conv2D, Dense, Flatten, Reshape
from xpnet.optimizers import SGD

MOVES = {
    "flip": lambda **options: layers.RandomFlip(seed=1),
    "shift": lambda **options: layers.RandomTranslation(0.3, 0.3, seed=1, **options),
    "turn": lambda **options: layers.RandomRotation(0.3, seed=1, **options),
    "zoom": lambda **options: layers.RandomZoom(0.4, 0.4, seed=1, **options),
    "crop": lambda **options: layers.RandomCrop(6, 4, seed=1),
}
X = sample((12, 8, 8, 3))
LABELS = X.argmax(-1)


def move(backend, layer, images, masks):
    def both(images, masks):
        return layer({"images": images, "segmentation_masks": masks}, training=True)

    moved = backend.prepare(both)(backend.asarray(images), backend.asarray(masks))
    return [backend.to_numpy(moved[key]) for key in ("images", "segmentation_masks")]


@pytest.mark.parametrize("kind", MOVES)
@pytest.mark.parametrize("masks", [LABELS.astype("uint8") * 100, X > 0], ids=["labels", "flags"])
def test_masks_take_the_nearest_pixel_by_the_images_draw(backend, kind, masks):
    images, moved = move(backend, MOVES[kind](fill_mode="constant", fill_value=-5), X, masks)
    assert (moved.dtype, moved.ndim) == (masks.dtype, masks.ndim)
    alone = MOVES[kind](fill_mode="constant", fill_value=-5)(X, training=True)
    np.testing.assert_allclose(images, alone, atol=1e-4)
    nearest = MOVES[kind](fill_mode="constant", interpolation="nearest")
    expected = nearest(masks.reshape(12, 8, 8, -1), training=True)
    np.testing.assert_array_equal(moved.reshape(expected.shape), expected)


def test_a_sequential_of_layers_takes_a_dict_and_leaves_its_labels(backend):
    stack = xpnet.Sequential([make(interpolation="nearest") for make in MOVES.values()])
    given = {"images": X, "segmentation_masks": LABELS, "labels": np.arange(12)}
    for training in (True, False):
        moved = stack(given, training=training)
        np.testing.assert_array_equal(moved["images"].argmax(-1), moved["segmentation_masks"])
        np.testing.assert_array_equal(moved["labels"], np.arange(12))
    np.testing.assert_array_equal(moved["images"], X[:, 1:7, 2:6])


@pytest.mark.parametrize("kind", ["flip", "shift", "crop"])
def test_a_larger_mask_moves_as_far_as_its_image(backend, kind):
    def doubled(a):
        return a.repeat(2, 1).repeat(2, 2)

    images, masks = move(backend, MOVES[kind](interpolation="nearest"), X, doubled(LABELS))
    np.testing.assert_array_equal(masks, doubled(images.argmax(-1)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"images": X, "masks": LABELS}, "segmentation_masks"),
        ({"segmentation_masks": LABELS}, "needs 'images'"),
        ({"images": X, "segmentation_masks": LABELS[:, :6, :6]}, "cannot move with"),
        ({"images": X, "segmentation_masks": LABELS[:1]}, "cannot move with"),
        ({"images": X, "segmentation_masks": LABELS[:, :4, :4]}, "smaller"),
    ],
)
def test_what_cannot_move_with_the_images_is_refused(data, message):
    with pytest.raises(ShapeError, match=message):
        layers.RandomCrop(4, 4)(data, training=True)


def block(moving, *stack):
    return xpnet.Sequential([xpnet.Input((8, 8, 3)), xpnet.Sequential([moving]), *stack])


def step(model, how="train_on_batch", loss="mse", **options):
    """Train on the model's own outputs, which fit it whatever their shape."""
    model.compile("sgd", loss, jit=False, **options)
    x = [X] * len(model.inputs)
    getattr(model, how)(x, model.predict(x), **({"verbose": 0} if how == "fit" else {}))
    return model.optimizer.iterations


IMAGE_ENDINGS = {
    "same size": lambda: [Conv2D(2, 3, padding="same")],
    "coarse": lambda: [Conv2D(4, 3), layers.MaxPooling2D(), Dense(2, "softmax")],
    "fine": lambda: [layers.UpSampling2D(3, interpolation="bilinear")],
    "no channels": lambda: [Conv2D(1, 3), Reshape((6, 6))],
    "list of pixels": lambda: [Conv2D(4, 3), Reshape((36, 4)), Dense(2, "softmax")],
    "flattened": lambda: [Conv2D(1, 3), Flatten()],
    "channels first": lambda: [Conv2D(2, 3), layers.Permute((3, 1, 2))],
    "dense": lambda: [Flatten(), Dense(4), Dense(192), Reshape((8, 8, 3))],
    "dense and flat": lambda: [Flatten(), Dense(192)],
    "dense mask": lambda: [Flatten(), Dense(128), Reshape((64, 2)), layers.Softmax()],
    "decoder": lambda: [Flatten(), Dense(8), Reshape((2, 2, 2)), layers.Conv2DTranspose(1, 3)],
}
OTHER_ENDINGS = {
    "dense": lambda: [Conv2D(64, 7), Flatten(), Dense(3)],
    "pooled": lambda: [Conv2D(64, 3), layers.GlobalAveragePooling2D()],
    "pooled in place": lambda: [layers.GlobalMaxPooling2D(keepdims=True), Conv2D(3, 1)],
    "one window": lambda: [Conv2D(3, 8)],
    "a class for each pixel count": lambda: [Flatten(), Dense(64, "softmax")],
    "digits": lambda: [Flatten(), Dense(64), Reshape((8, 8)), layers.Softmax()],
    "grid of answers": lambda: [Flatten(), Dense(24), Reshape((2, 3, 4))],
    "tokens": lambda: [Reshape((64, 3)), Dense(5), layers.GlobalAveragePooling1D()],
    "transposed": lambda: [Conv2D(64, 7), Reshape((4, 64)), layers.Permute((2, 1)), Dense(1)],
}


@pytest.mark.parametrize("ending", IMAGE_ENDINGS)
def test_a_flip_before_a_target_for_each_place_is_refused(ending):
    model = block(layers.RandomFlip(name="mirror"), *IMAGE_ENDINGS[ending]())
    with pytest.raises(ValueError, match=r"'mirror'> moves .* augment=\[layers.RandomFlip"):
        step(model)
    assert model.optimizer.iterations == 0
    assert model.evaluate(X, model.predict(X))[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("kind", MOVES)
def test_fit_refuses_every_kind_of_move(kind):
    with pytest.raises(ValueError, match="moves the image but not the target"):
        step(block(MOVES[kind](), Conv2D(1, 1)), "fit")


@pytest.mark.parametrize("ending", OTHER_ENDINGS)
def test_a_flip_before_other_targets_trains(ending):
    assert step(block(layers.RandomFlip(), *OTHER_ENDINGS[ending]())) == 1


@pytest.mark.parametrize(
    "still",
    [
        lambda: layers.GaussianNoise(0.1),
        lambda: layers.RandomCrop(8, 8),
        lambda: layers.RandomRotation(0),
        lambda: layers.RandomZoom(0, 0),
        lambda: layers.RandomTranslation(0, 0),
    ],
)
def test_a_layer_that_moves_nothing_is_allowed(still):
    assert step(block(still(), Conv2D(1, 1))) == 1


def test_each_output_is_judged_by_the_images_that_it_follows():
    image, style = xpnet.Input((8, 8, 3)), xpnet.Input((8, 8, 3))
    flipped = layers.RandomFlip()(style)
    code = layers.GlobalAveragePooling2D(keepdims=True)(flipped)
    outputs = {"kind": Dense(2)(code), "painted": Conv2D(1, 1)(image * code)}
    assert step(xpnet.Model([image, style], outputs)) == 1
    model = xpnet.Model([image, style], outputs | {"mask": Conv2D(1, 1)(flipped)})
    assert step(model, loss_weights={"mask": 0}) == 1
    with pytest.raises(ValueError, match="target of 'mask'"):
        step(model)
    assert step(xpnet.Model(image, Dense(1)(layers.RandomFlip()(image, training=False)))) == 1


def test_a_subclass_that_flips_only_in_training_is_refused():
    class Segmenter(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.flip, self.head = layers.RandomFlip(), Dense(3)

        def call(self, x, training=False):
            return self.head(self.flip(x) if training else x)

    model = Segmenter()
    model.compile("sgd", "crossentropy")
    with pytest.raises(ValueError, match="augment="):
        model.fit([(X, LABELS)])


@pytest.mark.parametrize("form", ["indices", "channel", "one-hot", "flat", "source"])
def test_fit_moves_masks_and_weights_with_their_images(backend, form):
    """The input's brightest channel is the label, but only where the weight is not 0."""
    seen = []

    class Watch(xpnet.Layer):
        def call(self, x):
            xpnet.debug.callback(seen.append, x)
            return x

    flat = [Reshape((-1, 3))] * (form == "flat")
    model = xpnet.Sequential([xpnet.Input((None, None, 3)), Watch(), *flat])
    model.add(Dense(3, kernel_initializer=lambda shape: np.eye(3)))
    model.compile(SGD(0), "crossentropy", weighted_metrics=["accuracy"], jit=backend.jit)
    weights = X[..., 0] > 0
    y = np.where(weights, LABELS, (LABELS + 1) % 3)
    data = {
        "indices": (X, y),
        "channel": (X, y[..., None].astype("uint8")),
        "one-hot": (X, np.eye(3)[y]),
        "flat": (X, y.reshape(12, -1)),
        "source": ([(X, y, weights)],),
    }[form]
    options = {} if form == "source" else {"sample_weight": weights.reshape(data[1].shape[:3])}
    augment = [make(interpolation="nearest") for make in MOVES.values()]
    history = model.fit(*data, augment=augment, verbose=0, **options).history
    assert history["accuracy"] == [1]
    assert seen[-1].shape == (12, 6, 4, 3)
    model.train_on_batch(X, data[-1] if form == "flat" else y)
    np.testing.assert_array_equal(seen[-1], X)


def test_only_the_targets_for_each_place_move_and_validation_does_not(backend):
    image = xpnet.Input((8, 8, 3))
    pooled = Reshape((1, 3))(layers.GlobalAveragePooling2D()(image))
    model = xpnet.Model(image, [layers.Rescaling(1)(image), pooled, Dense(1)(pooled)])
    model.compile(SGD(0), "mae", loss_weights=[1, 1, 0], jit=backend.jit)
    y = [X, X.mean((1, 2))[:, None], np.zeros((12, 1))]
    augment = xpnet.Sequential([layers.RandomFlip()])
    history = model.fit(X, y, augment=augment, validation_split=0.25, verbose=0).history
    assert history["loss"] + history["val_loss"] == pytest.approx([0, 0], abs=1e-6)


def test_an_augmented_fit_resumes_exactly(backend, tmp_path):
    def run(folder, *callbacks, factor=0.2):
        xpnet.seed(0)
        model = compiled(backend, [xpnet.Input((8, 8, 3)), Conv2D(3, 3, padding="same")])
        augment = [layers.RandomFlip(), layers.RandomRotation(factor, seed=3)]
        options = {"checkpoint": tmp_path / folder, "checkpoint_every": 0, "callbacks": callbacks}
        model.fit(X, LABELS, 5, 2, augment=augment, verbose=0, **options)
        return model.get_weights()

    def crash(batch, logs):
        if batch == 2:
            raise KeyError

    whole = run("whole", ModelCheckpoint(tmp_path / "model.xpnet"))
    assert_same_weights(xpnet.load(tmp_path / "model.xpnet").get_weights(), whole)
    with pytest.raises(KeyError):
        run("broken", LambdaCallback(on_train_batch_end=crash))
    with pytest.raises(ModelFileError, match="augment was"):
        run("broken", factor=0.3)
    assert_same_weights(run("broken"), whole)


@pytest.mark.parametrize(
    ("shape", "augment", "message"),
    [
        ((8, 8, 3), lambda: [layers.GaussianNoise(1)], "belongs inside the model"),
        ((8, 8, 3), lambda: layers.RandomCrop(4, 4), r"Input\(\(None, None"),
        ((192,), layers.RandomFlip, "needs an input of shape"),
    ],
)
def test_a_wrong_augment_is_refused_before_any_step(shape, augment, message):
    model, x = xpnet.Sequential([xpnet.Input(shape), Dense(shape[-1])]), X.reshape(12, *shape)
    model.compile("sgd", "mse")
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(x, x, augment=augment())
    assert (model.optimizer.iterations, model.history) == (0, None)
