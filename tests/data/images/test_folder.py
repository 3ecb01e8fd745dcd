import os
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import xpnet
from xpnet import layers
from xpnet.data import ImageFolder
from xpnet.errors import DataError

COLOURS = {"ant": (250, 0, 0), "bee": (0, 250, 0), "cow": (0, 0, 250)}


def put(path, colour=(9, 9, 9), size=(4, 4)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def fill(root, colours=COLOURS, count=5):
    for name, colour in colours.items():
        for n in range(count):
            put(root / name / f"{n}.png", colour, (3 + n % 3, 4 + (n in (3, 4))))
    return root


def trained(folder, **options):
    model = xpnet.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(3)])
    model.compile(xpnet.optimizers.Adam(0.05), "crossentropy", ["accuracy"])
    model.fit(folder, epochs=10, batch_size=4, verbose=0, **options)
    return model


def test_copies_of_a_file_are_held_out_together(tmp_path):
    for n in range(40):
        put(tmp_path / "ab"[n % 2] / f"{n}.png", (n % 20, 0, 0))
    parts = ImageFolder(tmp_path).split(0.5)
    kept, held = ({*part.x.take(np.arange(20))[:, 0, 0, 0].tolist()} for part in parts)
    assert len(kept) == len(held) == 10 and kept.isdisjoint(held)


def test_a_class_keeps_its_index_where_another_is_missing(tmp_path):
    fill(tmp_path / "train")
    fill(tmp_path / "val", {name: COLOURS[name] for name in ("ant", "cow")}, 1)
    training, held = ImageFolder.train_test(tmp_path)
    assert held.y.tolist() == [0, 2] and held.x.shape == (2, 4, 4, 3)
    assert trained(training).evaluate(ImageFolder(tmp_path / "val"))["accuracy"] == 1


def test_numbered_folders_predict_their_names_after_loading(tmp_path):
    root = fill(tmp_path / "data", dict(zip(["1", "2", "10"], COLOURS.values(), strict=True)))
    trained(ImageFolder(root)).save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    new = [put(tmp_path / "new" / f"{n}.jpg", c, (40, 30)) for n, c in COLOURS.items()]
    for raw in (new, tmp_path / "new"):
        assert model.predict_classes(raw).tolist() == ["1", "2", "10"]
    assert model.predict_classes(str(new[2])).tolist() == ["10"]


def test_listing_order_never_matters(tmp_path, monkeypatch):
    first, scandir = ImageFolder(fill(tmp_path)), os.scandir

    class Backwards(list):
        def __enter__(self):
            return self

        def __exit__(self, *exception):
            pass

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: Backwards(list(scandir(path))[::-1]))
        second = ImageFolder(tmp_path)
    assert first.paths == second.paths == sorted(first.paths)
    assert first.classes == second.classes == ["ant", "bee", "cow"]


def test_hidden_files_are_skipped_and_strays_are_named(tmp_path):
    fill(tmp_path, count=1)
    for name in (".ipynb_checkpoints/a.png", "ant/.cache/a.png", "__MACOSX/ant/a.png"):
        put(tmp_path / name)
    for name in ("ant/._0.png", "ant/Thumbs.db", ".DS_Store", "bee/notes.txt"):
        (tmp_path / name).write_text("x")
    put(tmp_path / "cow" / "2020" / "A.JPG")
    put(tmp_path / "cover.png")
    (tmp_path / "empty").mkdir()
    with pytest.warns(UserWarning, match=r"notes\.txt.*cover\.png.*empty"):
        folder = ImageFolder(tmp_path)
    assert (folder.classes, folder.y.tolist()) == (["ant", "bee", "cow"], [0, 1, 2, 2])


@pytest.mark.skipif(os.name == "nt", reason="Links need privileges on Windows.")
def test_links_are_followed_but_not_in_circles(tmp_path):
    root = fill(tmp_path / "data", count=1)
    (root / "dog").symlink_to(put(tmp_path / "elsewhere" / "a.png").parent)
    (root / "ant" / "up").symlink_to(root)
    assert ImageFolder(root).y.tolist() == [0, 1, 2, 3]


def test_unreadable_files_are_named_together(tmp_path):
    fill(tmp_path)
    (tmp_path / "ant" / "empty.jpg").touch()
    (tmp_path / "cow" / "page.png").write_text("<html>")
    with pytest.raises(DataError, match=r"empty\.jpg.*page\.png.*Replace or remove them"):
        ImageFolder(tmp_path)


def test_a_truncated_file_is_named(tmp_path):
    path = fill(tmp_path) / "bee" / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DataError, match=r"cut\.jpg.*truncated"):
        trained(ImageFolder(tmp_path))


def test_divided_folders(tmp_path):
    fill(tmp_path / "unzipped" / "seg_train" / "seg_train")
    fill(tmp_path / "unzipped" / "Valid", count=2)
    put(tmp_path / "unzipped" / "test" / "unlabelled.png")
    with pytest.raises(DataError, match="train_test"):
        ImageFolder(tmp_path)
    with pytest.warns(UserWarning, match="test.*no folders of classes"):
        assert list(map(len, ImageFolder.train_test(tmp_path))) == [15, 6]


def test_an_undivided_folder_is_split_by_class(tmp_path):
    fill(tmp_path, dict(zip(["bus", "car", "train"], COLOURS.values(), strict=True)))
    training, held = ImageFolder.train_test(tmp_path)
    assert held.y.tolist() == [0, 1, 2] and held.classes == ["bus", "car", "train"]
    assert sorted(training.paths + held.paths) == ImageFolder(tmp_path).paths
    assert held.x.take([2, 0])[:, 0, 0].tolist() == [[0, 0, 250], [250, 0, 0]]


def test_wrong_folders_are_explained(tmp_path):
    with pytest.raises(DataError, match="no folder"):
        ImageFolder(tmp_path / "gone")
    with pytest.raises(DataError, match="no subfolders with images"):
        ImageFolder(fill(tmp_path) / "ant")
    with pytest.raises(DataError, match=r"\['bee'\], which are not among"):
        ImageFolder(tmp_path, classes=["cow", "ant"])


def test_the_default_size_is_the_median_within_a_limit(tmp_path):
    for n, size in enumerate([(10, 10), (448, 336), (900, 900)]):
        put(tmp_path / "a" / f"{n}.png", size=size)
    assert ImageFolder(tmp_path).x.shape == (3, 168, 224, 3)


def test_threads_keep_the_order(tmp_path, monkeypatch):
    monkeypatch.setenv("XPNET_THREADS", "3")
    folder = ImageFolder(fill(tmp_path), 128, cache_bytes=0)
    rows = np.random.default_rng(0).integers(0, 15, 50)
    expected = np.array(list(COLOURS.values()))[rows // 5]
    np.testing.assert_array_equal(folder.x.take(rows)[:, 64, 64], expected)


def test_cached_and_streamed_images_train_like_arrays(tmp_path):
    cached, streamed = (ImageFolder(fill(tmp_path, count=12), cache_bytes=n) for n in (10**6, 0))
    x = np.uint8(list(COLOURS.values()))[cached.y, None, None] * np.ones((4, 4, 1), np.uint8)
    found = []
    for data in (xpnet.data.lazy.Labelled(x, cached.y), cached, streamed):
        xpnet.seed(0)
        found.append(trained(data).get_weights()[0])
    np.testing.assert_array_equal(found[1], found[0])
    np.testing.assert_array_equal(found[2], found[0])
    assert streamed.x.whole() is None
    os.remove(cached.paths[0])
    np.testing.assert_array_equal(cached.x.take(np.arange(36)), x)


def test_images_that_do_not_fit_are_not_kept(tmp_path):
    folder = ImageFolder(fill(tmp_path, count=20), 200, cache_bytes=10**6)  # 7.2 MB decoded.
    tracemalloc.start()
    for row in range(len(folder)):
        folder.x.take([row])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
