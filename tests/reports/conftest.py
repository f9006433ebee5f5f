import numpy as np
import pytest


@pytest.fixture
def answer():
    """Replaces a member's scores in memory, so that a test knows the right report."""

    def answer(experiment, member, predicted, confidence=0.9):
        count = len(experiment.classes)
        sure = np.broadcast_to(confidence, len(predicted))[:, None]
        scores = np.where(np.eye(count)[predicted], sure, (1 - sure) / (count - 1))
        for fold, result in experiment.stored.results[member].items():
            result.arrays["scores"][:] = scores[experiment.folds == fold]

    return answer
