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

pytestmark = pytest.mark.filterwarnings("ignore:.*has no trainable weights")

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
    "dense and finer": lambda: [Flatten(), Dense(4), Dense(256), Reshape((16, 16, 1))],
    "dense grid": lambda: [Conv2D(4, 3), Flatten(), Dense(80), Reshape((4, 4, 5))],
    "dense, channels first": lambda: [Flatten(), Dense(192), Reshape((3, 8, 8))],
    "flat depth": lambda: [Flatten(), Dense(64)],
    "list of depths": lambda: [Flatten(), Dense(64), Reshape((64, 1))],
    "columns": lambda: [Conv2D(1, (8, 1)), Flatten()],
    "pooled decoder": lambda: [layers.GlobalMaxPooling2D(), Dense(64), Reshape((8, 8, 1))],
    "recurrent rows": lambda: [Reshape((8, 24)), layers.SimpleRNN(2, return_sequences=True)],
    "one of the places": lambda: [Conv2D(1, 1), Flatten(), layers.Softmax()],
}
OTHER_ENDINGS = {
    "dense": lambda: [Conv2D(64, 7), Flatten(), Dense(3)],
    "pooled": lambda: [Conv2D(64, 3), layers.GlobalAveragePooling2D()],
    "embedding": lambda: [Conv2D(4, 3), layers.GlobalAveragePooling2D(), Dense(192)],
    "tags": lambda: [Conv2D(4, 3), layers.GlobalMaxPooling2D(), Dense(64, "sigmoid")],
    "pooled in place": lambda: [layers.GlobalMaxPooling2D(keepdims=True), Conv2D(3, 1)],
    "one window": lambda: [Conv2D(3, 8)],
    "a class for each pixel count": lambda: [Flatten(), Dense(64, "softmax")],
    "digits": lambda: [Flatten(), Dense(64), Reshape((8, 8)), layers.Softmax()],
    "grid of answers": lambda: [Flatten(), Dense(24), Reshape((2, 3, 4))],
    "pooled grid": lambda: [layers.GlobalAveragePooling2D(), Dense(18), Reshape((3, 3, 2))],
    "tokens": lambda: [Reshape((64, 3)), Dense(5), layers.GlobalAveragePooling1D()],
    "last state": lambda: [Reshape((8, 24)), layers.SimpleRNN(2)],
    "transposed": lambda: [Conv2D(60, 7), Reshape((4, 60)), layers.Permute((2, 1)), Dense(1)],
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


def test_a_target_for_each_column_is_refused_only_if_the_columns_move():
    for still in (
        layers.RandomFlip("vertical"),
        layers.RandomTranslation(0.2, 0),
        layers.RandomZoom(0.2, 0),
        layers.RandomCrop(7, 8),
    ):
        assert step(block(still, Conv2D(2, (7, 1), strides=(2, 1)), Reshape((8, 2)))) == 1
    with pytest.raises(ValueError, match="moves the image"):
        step(block(layers.RandomTranslation(0, 0.2), Conv2D(2, (8, 1)), Reshape((8, 2))))


@pytest.mark.parametrize("how", ["fit", "train_on_batch"])
@pytest.mark.parametrize("augmented", [False, {"code": False}])
def test_a_target_that_is_said_to_stay_is_not_refused(how, augmented):
    model, y = block(layers.RandomFlip(), Flatten(), Dense(64, name="code")), np.ones((12, 64))
    model.compile("sgd", "mse", jit=False)
    with pytest.raises(ValueError, match=r"augmented=\{'code': False\}"):
        getattr(model, how)(X, y)
    with pytest.raises(ValueError, match="the key 'cod'"):
        getattr(model, how)(X, y, augmented={"cod": False})
    getattr(model, how)(X, y, augmented=augmented)
    assert model.optimizer.iterations == 1


def box(size, **options):
    """Return a convolution that sums each window."""
    return Conv2D(1, size, kernel_initializer="ones", **options)


def copying(units):
    return Dense(units, kernel_initializer=lambda shape: np.eye(*shape))


def own(function):
    return layers.Lambda(lambda x: function(xpnet.array_namespace(x), x))


def drift(stack, augment, x=X, backend=None, **options):
    """Return the loss of a model on its own results, which is 0 if they move with the images."""
    seen = []

    class Watch(xpnet.Layer):
        def call(self, x):
            xpnet.debug.callback(seen.append, x)
            return x

    model = xpnet.Sequential([xpnet.Input(x.shape[1:]), Watch(), *stack])
    model.compile(SGD(0), "mae", jit=backend.jit if backend else False)
    y = model.predict(x)
    history = model.fit(x, y, shuffle=False, augment=augment, verbose=0, **options).history
    assert not np.array_equal(seen[-1], x)
    return history["loss"][0]


def shift():
    """Return a move by two whole pixels, which is exact at half the size too."""
    return layers.RandomTranslation((0.25, 0.25), (-0.25, -0.25), "wrap", "nearest")


HALF = layers.AveragePooling2D
WHOLE_VIEWS = {
    "dense decoder": lambda: [HALF(), Flatten(), copying(48), Reshape((4, 4, 3))],
    "token mixing": lambda: [
        *(HALF(), Reshape((16, 3)), own(lambda xp, x: xp.eye(16) @ x), Reshape((4, 4, 3)))
    ],
    "patches": lambda: [
        *(Reshape((4, 2, 4, 2, 3)), layers.Permute((1, 3, 2, 4, 5)), Reshape((16, 12))),
        *(Dense(1, kernel_initializer="ones"), Reshape((4, 4, 1))),
    ],
    "tokens": lambda: [HALF(), Reshape((16, 3)), Dense(2)],
    "flat and half": lambda: [box(2, strides=2), Flatten()],
    "no channels": lambda: [box(1), Reshape((8, 8))],
    "channels first": lambda: [HALF(), layers.Permute((3, 1, 2))],
    "flat, channels first": lambda: [layers.Permute((3, 1, 2)), Flatten()],
    "doubled and flat": lambda: [layers.UpSampling2D(), Flatten()],
    "padded, then cropped": lambda: [layers.ZeroPadding2D(2), HALF(), layers.Cropping2D(1)],
    "looped": lambda: [
        own(lambda xp, x: xpnet.scan(lambda h, _: (h * x / 2, None), x, length=2)[0])
    ],
    "gated": lambda: [HALF(), own(lambda xp, x: x * xp.mean(x, axis=(1, 2), keepdims=True))],
}
CENTRES = {
    "valid": lambda: [box(3)],
    "valid to a half": lambda: [box(3), box(3)],
    "cropped to a half": lambda: [layers.Cropping2D(2)],
    "cropped and flat": lambda: [layers.Cropping2D(2), Flatten()],
    "cropped, channels first": lambda: [
        *(layers.Permute((3, 1, 2)), own(lambda xp, x: x[:, :, 2:6, 2:6]))
    ],
    "cropped, then dense": lambda: [
        *(layers.Cropping2D(2), Flatten(), copying(48), Reshape((4, 4, 3)))
    ],
    "cropped, then finer": lambda: [layers.Cropping2D(2), layers.UpSampling2D(4)],
    "columns": lambda: [box((8, 1)), Flatten()],
}


@pytest.mark.parametrize("ending", WHOLE_VIEWS)
def test_a_target_moves_in_any_layout(backend, ending):
    augment = [layers.RandomFlip(), shift()]
    assert drift(WHOLE_VIEWS[ending](), augment, backend=backend) < 1e-5


def test_bilinear_upsampling_keeps_the_whole_view():
    larger = layers.UpSampling2D(interpolation="bilinear")
    repeated = X[:, :, :1].repeat(8, 2)  # Constant along the rows, which shift.
    assert drift([larger], [layers.RandomFlip(), layers.RandomTranslation(0, 0.3)], repeated) < 1e-5
    assert drift([larger], layers.RandomFlip()) < 1e-5


@pytest.mark.parametrize("ending", CENTRES)
def test_a_target_for_the_centre_can_only_be_flipped(ending):
    assert drift(CENTRES[ending](), layers.RandomFlip()) < 1e-5
    for kind in ("shift", "turn", "zoom", "crop"):
        with pytest.raises(ShapeError, match="RandomFlip can move that, but not Random"):
            drift(CENTRES[ending](), MOVES[kind]())


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (lambda: [layers.Cropping2D(((0, 4), (0, 4)))], "off their centre"),
        (lambda: [own(lambda xp, x: xp.take(x, xp.arange(4), axis=1))], "off their centre"),
        (lambda: [box(3, strides=2)], "off their centre"),
        (lambda: [layers.Permute((2, 1, 3))], "height just before the width"),
        (lambda: [Flatten(), Dense(64)], "cannot tell"),
        (lambda: [Flatten(), Dense(16)], "cannot tell"),
        (lambda: [layers.GlobalAveragePooling2D(), Dense(192)], "cannot tell"),
        (lambda: [Flatten(), Dense(24), Reshape((2, 3, 4))], "cannot tell"),
    ],
)
def test_a_target_that_might_not_line_up_is_refused(stack, message):
    with pytest.raises(ValueError, match=message):
        drift(stack(), layers.RandomFlip())


def test_a_side_that_a_dense_layer_remakes_is_not_left_behind():
    grey = X[..., 0]
    with pytest.raises(ValueError, match="cannot tell"):
        drift([copying(8)], layers.RandomFlip(), grey)
    assert drift([copying(8)], layers.RandomFlip(), grey, augmented=True) < 1e-5
    assert drift([copying(8)], layers.RandomFlip("vertical"), grey) < 1e-5


def test_augmented_says_whether_a_flat_target_moves():
    def depth():
        return [box(1), Flatten(), copying(64)]

    assert drift(depth(), shift(), augmented=True) < 1e-5
    assert drift(depth(), shift(), augmented=False) > 0.1
    code = [layers.GlobalAveragePooling2D(), Dense(64, name="code")]
    assert drift(code, shift(), augmented={"code": False}) < 1e-5
    with pytest.raises(ShapeError, match="does not show its height and width"):
        drift([Flatten(), Dense(16)], shift(), augmented=True)


@pytest.mark.parametrize(
    ("x", "stack"),
    [
        (X[..., 0], lambda: [Reshape((8, 8, 1)), box(1)]),
        (X[..., 0], lambda: [layers.Rescaling(2)]),
        (X.reshape(12, -1), lambda: [layers.Rescaling(2), Reshape((8, 8, 3)), box(1), Flatten()]),
        (X.transpose(0, 3, 1, 2), lambda: [layers.Permute((2, 3, 1)), Conv2D(2, 1)]),
        (sample((12, 20, 8, 8)), lambda: [layers.Permute((2, 3, 1)), Conv2D(2, 1)]),
        (
            X.transpose(0, 3, 1, 2),
            lambda: [own(lambda xp, x: x[:, :2]), layers.Permute((2, 3, 1)), Conv2D(2, 1)],
        ),
    ],
    ids=["grey", "grey throughout", "flat", "channels first", "many bands", "some bands"],
)
def test_an_image_moves_in_the_layout_that_the_model_reads(backend, x, stack):
    assert drift(stack(), [layers.RandomFlip(), shift()], x, backend) < 1e-5


def test_further_inputs_move_if_they_are_shaped_like_the_image():
    def loss(extra, spread, dtype="float32", **options):
        image, other = xpnet.Input((8, 8, 3)), xpnet.Input(extra.shape[1:], dtype=dtype, name="b")
        model = xpnet.Model([image, other], box(1)(layers.Add()([image, spread(other)])))
        model.compile(SGD(0), "mae", jit=False)
        y, augment = model.predict([X, extra]), [layers.RandomFlip(), shift()]
        return model.fit([X, extra], y, augment=augment, verbose=0, **options).history["loss"][0]

    grey, channel = X[..., 0], own(lambda xp, x: x[..., None])
    assert loss(grey, channel) < 1e-5
    assert loss(LABELS, layers.Embedding(3, 3), "int32") < 1e-5
    assert loss(grey, channel, augmented={"b": False}) > 0.1
    assert loss(grey[:, 0, :3], Reshape((1, 1, 3))) < 1e-5
    dense = xpnet.Sequential([copying(64), Reshape((8, 8, 1))])
    with pytest.raises(ValueError, match="cannot tell whether 'b'"):
        loss(grey.reshape(12, 64), dense)
    assert loss(grey.reshape(12, 64), dense, augmented={"b": True}) < 1e-5


def test_each_size_of_batch_from_a_source_moves_by_its_own_grid(backend):
    model = xpnet.Sequential([xpnet.Input((None, None, 3)), HALF(), Reshape((-1, 3))])
    model.compile(SGD(0), "mae", jit=backend.jit)
    batches = [(x, model.predict(x)) for x in (X, X[:7, :4], X[:5, :, :6])]
    history = model.fit(batches, augment=layers.RandomFlip(), verbose=0).history
    assert history["loss"][0] < 1e-5
