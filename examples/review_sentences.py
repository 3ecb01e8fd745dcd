"""Tell positive sentences from negative ones, with a model that takes raw text.

TextVectorization turns a sentence into ids, and an LSTM reads their vectors in both directions. The
vocabulary is saved with the model, so the loaded copy needs nothing but sentences. The baseline is
logistic regression on which words occur.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import xpnet
from xpnet import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="with the *_labelled.txt files of UCI's data set 331")
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

files = sorted(Path(options.folder).glob("*_labelled.txt"))
lines = [line.decode() for path in files for line in path.read_bytes().splitlines()]
# A repeated sentence counts once, so that it cannot be both trained and tested on.
pairs = (line.rpartition("\t") for line in lines if line.endswith(("\t0", "\t1")))
labelled = {" ".join(text.lower().split()): (text, int(label)) for text, _, label in pairs}
if not labelled:
    sys.exit(f"{options.folder!r} has no *_labelled.txt with lines of a sentence, a tab, 0 or 1.")
x = np.array([text for text, _ in labelled.values()], object)
y = np.array(["negative", "positive"])[[label for _, label in labelled.values()]]
kept, held = xpnet.data.split_rows(len(x), 0.2, seed=options.seed, strata=y)
xpnet.seed(options.seed)


def trained(words, *rest, rate):
    words.adapt(x[kept])
    stack = [xpnet.Input((), dtype="string"), words, *rest, layers.Dense(1, "sigmoid")]
    model = xpnet.Sequential(stack, backend=options.backend)
    optimizer = xpnet.optimizers.Adam(xpnet.schedules.CosineDecay(rate))
    model.compile(optimizer, "binary_crossentropy", ["accuracy"])
    model.fit(x[kept], y[kept], epochs=options.epochs, verbose=0)
    return model


baseline = trained(layers.TextVectorization(output_mode="multi_hot"), rate=0.02)
model = trained(
    layers.TextVectorization(5000, output_sequence_length=40),
    layers.Embedding(5000, 32, mask_zero=True),  # The padding is then skipped.
    layers.Dropout(0.7),
    layers.Bidirectional(layers.LSTM(32, return_sequences=True)),
    layers.GlobalMaxPooling1D(),
    layers.Dropout(0.7),
    rate=0.005,
)
model.summary()
model.save("reviews.xpnet")

loaded = xpnet.load("reviews.xpnet", backend=options.backend)
new = ["A wonderful film, I loved it!", "The battery died after a week. Terrible."]
for sentence, answer in zip(new, loaded.predict_classes(new), strict=True):
    print(f"{answer}: {sentence}")
print(f"Accuracy on {len(held):,} held-out sentences, after training on {len(kept):,}:")
for name, each in (("LSTM", loaded), ("logistic regression", baseline)):
    print(f"{name:>20}: {each.evaluate(x[held], y[held])['accuracy']:.1%}")
