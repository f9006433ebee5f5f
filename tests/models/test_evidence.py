import numpy as np
import torch
from support import TINY, noise, save

from melu_lib import Training, fit, load_dataset, predict
from melu_lib.models.evidence import evidence
from melu_lib.models.loading import Members

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0)}
DISTRACTORS = [(0, 0, 255), (255, 255, 255), (0, 0, 0)]


def patched(folder, count, seed):
    """Four patches, of which one sets the class. Returns that one's quarter in each image."""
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

    predict(
        model,
        [tmp_path / "new/red/0.png", tmp_path / "set/red/0.png"],
        explain=tmp_path / "maps",
    )
    assert {path.name for path in (tmp_path / "maps").iterdir()} == {
        "red_0.png.map.png",
        "red_0.png-2.map.png",
    }
