"""Temperatures and thresholds, on logits whose right ones are known."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from resattn.objectives.classification import Classification
from resattn.objectives.multilabel import Multilabel

ABC = Classification(list("abc"), "cross-entropy")


def test_the_temperature_undoes_a_factor_on_the_logits(random):
    logits = random.normal(0, 2, (4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert ABC.calibration(3 * logits, ABC.targets(labels))["temperature"] == pytest.approx(3, rel=0.08)


def test_a_timid_tag_gets_a_threshold_that_raises_its_f1(random):
    logits = random.normal(0, 2, (4000, 3))
    truth, timid = 1.0 * (logits + random.logistic(size=logits.shape) > 0), logits - [3, 0, 0]
    plain = Multilabel(list("abc"), "cross-entropy")
    tags = Multilabel(list("abc"), "cross-entropy", **plain.calibration(timid, truth))
    said = tags.predict(timid) > tags.thresholds
    assert tags.metric("f1").summarize(np.hstack([timid, truth])) == pytest.approx(
        f1_score(truth, said, average="macro")
    )
    assert f1_score(truth[:, 0], said[:, 0]) > f1_score(truth[:, 0], timid[:, 0] > 0) + 0.3
