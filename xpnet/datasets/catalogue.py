"""Where each data set comes from, and what its files must hold."""

from pathlib import Path
from typing import NamedTuple


class File(NamedTuple):
    name: str
    size: int | None
    sha256: str  # Or an MD5, where nothing better is published.


class DatasetSource(NamedTuple):
    """`files` holds training images, training labels, test images and test labels, in order.

    For CIFAR it holds one archive, which names the classes too.
    """

    mirrors: tuple[str, ...]
    files: tuple[File, ...]
    classes: tuple[str, ...]


FASHION_CLASSES: tuple[str, ...] = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)

SAMPLE = "fashion-sample"
SAMPLE_PATHS = tuple(
    Path(__file__).parent / SAMPLE / f"{part}.idx.xz"
    for part in ("train-images", "train-labels", "test-images", "test-labels")
)

# The sizes and checksums are those that TensorFlow Datasets records.
_CIFAR_HOME = ("https://www.cs.toronto.edu/~kriz/",)
_CIFAR_10 = File(
    "cifar-10-binary.tar.gz",
    170_052_171,
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
_CIFAR_100 = File(
    "cifar-100-binary.tar.gz",
    168_513_733,
    "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)
COARSE = "-coarse"
"""Ends the name of a data set that has another's files, and its broader labels."""

SOURCES = {
    "mnist": DatasetSource(
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        files=(
            File(
                "train-images-idx3-ubyte.gz",
                9_912_422,
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            ),
            File(
                "train-labels-idx1-ubyte.gz",
                28_881,
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            ),
            File(
                "t10k-images-idx3-ubyte.gz",
                1_648_877,
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            File(
                "t10k-labels-idx1-ubyte.gz",
                4_542,
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ),
        ),
        classes=tuple("0123456789"),
    ),
    "fashion-mnist": DatasetSource(
        mirrors=(
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        files=(
            File(
                "train-images-idx3-ubyte.gz",
                26_421_880,
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            ),
            File(
                "train-labels-idx1-ubyte.gz",
                29_515,
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            ),
            File(
                "t10k-images-idx3-ubyte.gz",
                4_422_102,
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            ),
            File(
                "t10k-labels-idx1-ubyte.gz",
                5_148,
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            ),
        ),
        classes=FASHION_CLASSES,
    ),
    "cifar-10": DatasetSource(_CIFAR_HOME, (_CIFAR_10,), ()),
    "cifar-100": DatasetSource(_CIFAR_HOME, (_CIFAR_100,), ()),
    "cifar-100-coarse": DatasetSource(_CIFAR_HOME, (_CIFAR_100,), ()),
}
