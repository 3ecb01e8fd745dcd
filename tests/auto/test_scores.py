import numpy as np

from xpnet.auto.scores import absent_class_notes, score_notes


def test_flattering_scores_are_explained():
    def told(scores, baseline):
        return " ".join(score_notes(scores, baseline, 400, "rows"))

    assert "it is 0.550" in told({"accuracy": 0.99, "balanced_accuracy": 0.55}, {"accuracy": 0.98})
    assert "no better" in told({"r2": -3.0}, {"r2": -9.0})
    assert not told({"r2": 0.4}, {"r2": 0.0})
    assert "none held out: 'b'." in absent_class_notes("abc", np.array([0, 2]))[0]
