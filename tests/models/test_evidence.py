import numpy as np
import torch
from support import TINY, noise, save

from melu_lib import Training, fit, load_dataset, predict
from melu_lib.models.evidence import evidence
from melu_lib.models.loading import Members

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0)}
DISTRACTORS = [(0, 0, 255), (255, 255, 255), (0, 0, 0)]


def patched(folder, count, seed):
    """Four patches, of which one sets the class. Returns its quarter in each image."""
    random, quarters = np.random.default_rng(seed), []
    for name, colour in sorted(COLOURS.items()):
        for index in range(count):
            pixels, order = (
                noise([seed, index], (16, 16, 3), 100, 150),
                random.permutation(4),
            )
            for quarter, paint in zip(order, [colour, *DISTRACTORS], strict=True):
                top, left = 8 * np.array(divmod(quarter, 2)) + random.integers(1, 4, 2)
                pixels[top : top + 4, left : left + 4] = paint
            save(folder / name / f"{index}.png", pixels)
            quarters.append(order[0])
    return np.array(quarters)


def test_the_map_finds_the_patch_and_a_random_models_does_not(tmp_path):
    patched(tmp_path / "set", 30, 0)
    settings = TINY | {"epochs": 20, "zoom": 1, "only_fold": 0}
    Training(tmp_path / "set", tmp_path / "study", activations="relu", **settings).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    quarters, new = patched(tmp_path / "new", 10, 1), load_dataset(tmp_path / "new", 16)
    members = Members(model, views=False)

    def share_found():
        maps = [
            evidence(members, image, label)
            for image, label in zip(new.images, new.labels, strict=True)
        ]
        rows, columns = np.divmod([found.argmax() for found in maps], 8)
        return np.mean(2 * (rows // 4) + columns // 4 == quarters)

    assert share_found() >= 0.9
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for module in members.modules():
            getattr(module, "reset_parameters", lambda: None)()
    assert share_found() <= 0.5


def test_a_linear_read_outs_map_averages_to_its_score(tmp_path):
    patched(tmp_path / "set", 8, 0)
    settings = TINY | {"activations": "readout_melu4_linear"}
    Training(tmp_path / "set", tmp_path / "study", **settings).run()
    model = fit(tmp_path / "study", tmp_path / "model")
    patched(tmp_path / "new", 2, 1)
    new, table = load_dataset(tmp_path / "new", 16), predict(model, tmp_path / "new")
    logs = np.log(table[["p_green", "p_red"]].to_numpy(float))
    members = Members(model, views=False)
    means = [evidence(members, image, 1).mean() for image in new.images]
    np.testing.assert_allclose(means, logs[:, 1] - logs.mean(1), atol=1e-3)
