"""Photos and pretrained weights for tests: without them a skip, or in CI a failure."""

from lacking import give_up
from real_data import outside_file
from xpnet.applications import imagenet
from xpnet.errors import DataError


def photo(name):
    return outside_file("photos", name)


def weights_of(network):
    try:
        return imagenet.download_weights(network.repository)
    except (ModuleNotFoundError, DataError) as error:
        give_up(str(error))
