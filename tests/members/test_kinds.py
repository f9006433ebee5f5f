"""A new kind of member is one class and one registration."""

import numpy as np
import torch
from support import TINY
from torch import nn

from melu_lib import Findings, Training, fit, members, predict
from melu_lib.members.protocol import Member, Result


class Brightness(nn.Module):
    def forward(self, images):
        return images.float().mean((1, 2, 3))[:, None]


class NearestMean(Member):
    prefixes = ("nearest_mean",)

    def fit(self, material, rows, fold, on_step):
        levels, labels = Brightness()(material.images[rows]), material.data.labels[rows]
        self.means = torch.stack(
            [levels[labels == label].mean() for label in np.unique(labels)]
        )

    def score(self, material, rows):
        scores = self.classifier(self.means)(material.images[rows]).detach().numpy()
        return Result({}, {"scores": scores, "scores_plain": scores})

    def save(self, material):
        return {}, {str(self.name): {"means": self.means}}

    def load(self, about, saved):
        return self.classifier(saved.read(str(self.name))["means"])

    def classifier(self, means):
        linear = nn.Linear(1, len(means))
        linear.load_state_dict(
            {"weight": 200 * means[:, None], "bias": -100 * means**2}
        )
        return nn.Sequential(Brightness(), nn.Sequential(linear, nn.Softmax(1)))


def test_a_new_kind_trains_joins_the_ensemble_is_described_and_predicts(
    images, study, tmp_path, monkeypatch
):
    monkeypatch.setattr(members, "KINDS", [*members.KINDS, NearestMean])
    experiment = Training(images, study, activations="relu,nearest_mean", **TINY).run()
    assert experiment.ensembles()["all"] == ["relu", "nearest_mean"]
    assert (experiment.scores()["nearest_mean"].argmax(1) == experiment.labels).all()
    assert "nearest_mean" in Findings(experiment).methods()
    table = predict(fit(study, tmp_path / "model", ensemble="nearest_mean"), images)
    assert (table["prediction"] == table["label"]).all()
