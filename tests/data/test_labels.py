import numpy as np
import pytest

import xpnet
from nets import blobs, classifier, echo
from xpnet.errors import DataError, ShapeError

X, Y = blobs()
NAMES = np.array(["cow", "ant", "bee"])


@pytest.mark.parametrize("dtype", [str, object, bytes, np.dtypes.StringDType()])
def test_names_are_learned_and_predicted(backend, dtype):
    model = classifier(backend)
    model.fit(X, NAMES[Y].astype(dtype), epochs=8, batch_size=30, verbose=0)
    assert model.classes == ["ant", "bee", "cow"]
    assert model.predict_classes(X).tolist() == NAMES[Y].tolist()
    assert model.evaluate(X[:30], NAMES[Y[:30]])["accuracy"] == 1  # Keeps its index when alone.


def test_given_classes_set_the_order_and_take_indices_too(backend):
    model = echo(backend, 3, classes=NAMES, metrics=["accuracy"])
    assert model.evaluate(np.eye(3), NAMES) == model.evaluate(np.eye(3), [0, 1, 2])
    assert model.predict_classes(np.eye(3)).tolist() == ["cow", "ant", "bee"]
    with pytest.raises(DataError, match="'dog' at row 1"):
        model.evaluate(np.eye(3), ["ant", "dog", "bee"])


def test_numbers_can_be_class_names(backend):
    model = echo(backend, 3, classes=[10, 2, 1], metrics=["accuracy"])
    assert model.evaluate(np.eye(3), [10, 2, 1])["accuracy"] == 1
    assert model.predict_classes(np.eye(3)).tolist() == [10, 2, 1]
    with pytest.raises(DataError, match="label 0 at row 0"):
        model.evaluate(np.eye(3), [0, 1, 2])


@pytest.mark.parametrize("classes", [["no", "yes"], [-1, 1], [False, True]])
def test_one_unit_stands_for_the_second_of_two_classes(backend, classes):
    model = echo(backend, 1, classes=classes, metrics=["accuracy"])
    assert model.predict_classes([-0.3, 0.3]).tolist() == classes
    assert model.evaluate([-0.3, 0.3], classes) == pytest.approx((np.log1p(np.exp(-0.3)), 1))


def test_one_unit_refuses_a_third_class(backend):
    with pytest.raises(DataError, match="holds 2 at row 2"):
        echo(backend, 1).fit([1, 2, 3], [0, 1, 2])
    with pytest.raises(ShapeError, match="3 classes"):
        echo(backend, 1).fit([1, 2, 3], NAMES)


def test_each_pixel_can_have_a_label(backend):
    model = xpnet.Sequential([xpnet.Input((1, 2, 3))])
    model.compile("sgd", "crossentropy", ["accuracy"], backend.jit)
    scores = model.evaluate(np.reshape([3, 1, 0] * 2, (1, 1, 2, 3)), [[[0, 1]]])
    assert scores == pytest.approx((1.169846, 0.5))


@pytest.mark.parametrize("classes", ["abc", {"a", "b"}, ["a", "a"], ["a"], ["a", 1], 3])
def test_unusable_classes_are_refused(classes):
    with pytest.raises(ValueError, match="classes"):
        xpnet.Sequential(classes=classes)


def test_one_name_alone_is_refused(backend):
    with pytest.raises(DataError, match="Every row of y is 'ant'"):
        echo(backend, 1).fit([1, 2], ["ant", "ant"])


def test_text_is_no_target_for_a_regression(backend):
    model = echo(backend, 1, loss="mse")
    with pytest.raises(DataError, match="holds text, but 'mse' needs numbers"):
        model.fit([[1], [2]], ["1.5", "2.5"])
    assert model.classes is None


def test_validation_uses_the_names_that_the_same_fit_learns(backend):
    model = echo(backend, 3, optimizer=xpnet.optimizers.SGD(0.0), metrics=["accuracy"])
    history = model.fit(np.eye(3), NAMES, validation_data=([[0, 0, 1]], ["cow"]), verbose=0)
    assert history.history["val_accuracy"] == [1]
