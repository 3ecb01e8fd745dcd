import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import datasets

from xpnet import auto
from xpnet.auto.report import check_report, write_report

NAMES = ["<script>alert(1)</script>", "=1+1", '"><img src=x>$x$ 猫']
IRIS = datasets.load_iris()
TABLE = pd.DataFrame(IRIS.data, columns=["</td><i>", "_a", "&amp;", "$x$"])


class Page(HTMLParser):
    def __init__(self, result, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        write_report(result, path)
        self.feed(path.read_text(encoding="utf-8"))
        assert not self.tags & {"script", "link", "a", "i", "iframe"}
        assert all(source.startswith("data:image/png;base64,") for source in self.sources)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_a_classifier_of_a_table(tmp_path):
    table = TABLE.iloc[:, :2].assign(**{"<i>kind": np.take(NAMES, IRIS.target)})
    result = auto.train(table, "<i>kind", epochs=2, refit=False, verbose=0)
    page = Page(result, tmp_path / "report.html")
    assert {*NAMES, "</td><i>", "_a", f"{result.scores['accuracy']:.1%}"} <= set(page.texts)
    assert len(page.sources) == 1
    line, truth = page.texts[page.texts.index("Confidence") + 3 :][:2]  # The worst mistake.
    assert table["<i>kind"][int(line) - 1] == truth


def test_a_regression_with_two_targets(tmp_path):
    result = auto.train(TABLE, ["&amp;", "$x$"], epochs=2, refit=False, verbose=0)
    page = Page(result, tmp_path / "report.html")
    assert {"&amp;", "Target", "R² of $x$", f"{result.scores['r2']:.3f}"} <= set(page.texts)
    assert len(page.sources) == 2


@pytest.mark.filterwarnings("ignore:.*not UTF-8")
def test_columns_that_are_not_used_stay_private(tmp_path):
    lines = [f"IDé{n},{40_000 + n},{a},{b}" for n, (a, b) in enumerate(IRIS.data[:, :2])]
    (tmp_path / "t.csv").write_text(
        "\n".join(["account,birth_date,x,y", *lines]), encoding="cp1252"
    )
    result = auto.train(
        tmp_path / "t.csv", "y", ignore="birth_date", epochs=2, refit=False, verbose=0
    )
    assert "40000" in " ".join(result.notes)
    text = " ".join(Page(result, tmp_path / "report.html").texts)
    assert not re.search(r"birth_date|IDé|40[01]\d\d|2009-", text)
    assert f"x {result.importance['x']:z.3f}" in text and "epoch 2 were kept" in text


def test_the_confusion_follows_the_threshold(tmp_path):
    table = TABLE.assign(kind=np.where(IRIS.target, "b", "a"))
    result = auto.train(table, "kind", threshold=0.0, epochs=5, refit=False, verbose=0)
    texts = Page(result, tmp_path / "report.html").texts
    start = texts.index("True \\ predicted")
    assert texts[start + 3 : start + 9] == ["a", "0", "10", "b", "0", "20"]
    assert "Confidence" in texts


def test_a_classifier_of_images(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 8, 8), np.uint8)
    for number, pixels in enumerate(noise):
        (folder := tmp_path / "photos" / ["$x$", "&lt;"][number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).save(folder / f"{number}.png")
    page = Page(auto.train(tmp_path / "photos", epochs=1, verbose=0), tmp_path / "report.html")
    assert {"$x$", "&lt;", "Classifying photos", "File"} <= set(page.texts)
    assert len(page.sources) == 2


def test_a_path_that_cannot_be_written_is_known_before_training(tmp_path):
    with pytest.raises(OSError, match=r"folder|directory"):
        check_report(tmp_path)
