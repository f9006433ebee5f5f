import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from support import TINY, class_folders, noise, save

from melu_lib import Findings, Study, Training, resource
from melu_lib.analysis import accuracy_interval, activations_against_seeds
from melu_lib.reports.comparison import comparison_text, recipes_text, verdicts
from melu_lib.support.messages import points

QUICK = TINY | {"activations": "readout_melu4_linear"}


@pytest.fixture(scope="module")
def lymphoma():
    return Study.open(resource("data/study")).experiment("lymphoma", "laptop")


@pytest.fixture
def patients(tmp_path):
    """Eight patients of three images each, and each of one class."""
    for patient in range(8):
        for shot in range(3):
            name = f"ward/{'ab'[patient % 2]}/patient{patient}_{shot}.png"
            save(tmp_path / name, noise([patient, shot]))
    return tmp_path / "ward"


def test_a_finding_from_some_of_the_folds_counts_only_their_images(tmp_path, answer):
    images = class_folders(tmp_path / "cells", count=9)
    settings = QUICK | {"folds": 3}
    experiment = Training(images, tmp_path / "study", only_fold=1, **settings).run()
    answer(experiment, "readout_melu4_linear", np.array([0, 0, 1, 1, 1, 1]))
    found = Findings(experiment)
    assert "83.3% of 6 images" in found.headline()
    assert "Only 1 of the 3 folds" in found.caveats()[0]
    assert "Only 1 of the 3 folds" in found.methods()

    whole = Findings(Training(images, tmp_path / "study", **settings).run())
    assert "of 18 images" in whole.headline()
    assert "Only" not in str([whole.caveats(), whole.methods()])


def test_a_diverged_member_is_named_and_joins_no_figure(images, study, plugin):
    members = "relu,elu,explodes"
    experiment = Training(
        images, study, activations=members, plugin=plugin, **TINY
    ).run()
    found, scores = Findings(experiment), experiment.scores()
    assert "explodes is left out of every figure: diverged." in found.caveats()
    np.testing.assert_allclose(found.scores, (scores["relu"] + scores["elu"]) / 2, 1e-6)
    assert list(found.metrics().index) == ["relu", "elu", "all"]
    assert "explodes" not in found.methods()


def test_the_pictures_of_errors_are_those_images_wherever_they_moved(
    images, study, answer
):
    experiment = Training(images, study, **QUICK).run()
    predicted, confidence = experiment.labels.copy(), np.full(16, 0.6)
    predicted[[2, 5, 11]], confidence[[2, 5, 11]] = [1, 1, 0], [0.8, 0.9, 0.7]
    answer(experiment, "readout_melu4_linear", predicted, confidence)
    found = Findings(experiment)
    moved = shutil.move(images, images.with_name("moved"))
    with pytest.raises(FileNotFoundError, match="--data"):
        found.confident_errors()

    pictures, errors = found.confident_errors(moved)
    assert list(errors["path"]) == ["dark/5.png", "light/3.png", "dark/2.png"]
    for picture, path in zip(pictures, errors["path"], strict=True):
        with Image.open(moved / path) as file:
            pixels = np.array(file.resize((160, 160), Image.Resampling.BILINEAR))
        assert np.abs(picture[0] - pixels / 255).mean() < 0.01
    assert found.confusions().to_numpy().tolist() == [
        ["dark", "light", 2, 0.25],
        ["light", "dark", 1, 0.125],
    ]


def test_only_a_class_that_is_never_predicted_is_called_so(tmp_path, answer):
    images = class_folders(tmp_path / "cells", ("missed", "mistaken", "usual"), 4)
    experiment = Training(images, tmp_path / "study", **QUICK).run()
    # One image is called "mistaken", though not one of that class.
    answer(experiment, "readout_melu4_linear", np.array([1] + [2] * 11))
    found = Findings(experiment)
    assert "No image was called missed." in found.caveats()
    reason, command = found.next_steps()[0]
    assert "called missed." in reason and command.startswith("melu check cells")


def test_groups_are_named_and_scored_and_the_worst_is_found(patients, study, answer):
    experiment = Training(patients, study, **QUICK).run()
    predicted = experiment.labels.copy()
    wrong = [
        experiment.paths.index(name)
        for name in ("b/patient5_0.png", "b/patient5_1.png", "a/patient2_0.png")
    ]
    predicted[wrong] = 1 - predicted[wrong]
    answer(experiment, "readout_melu4_linear", predicted)
    found = Findings(experiment)

    assert "87.5% of 24 images from patients that it had not seen" in found.headline()
    origin, by_patient = found.grouping()
    assert "8 patients" in origin and "a/patient0_0.png" in origin
    low, high = accuracy_interval([True] * 7 + [False])
    assert "87.5% of 8 patients" in by_patient
    assert f"{low:.1%} to {high:.1%}" in by_patient
    table = found.groups()
    assert table["images"].tolist() == [3] * 8
    np.testing.assert_allclose(table["accuracy"], [1 / 3, 2 / 3] + [1] * 6)
    assert "5, with 33.3% of its 3 images" in found.worst_group()
    assert table.index[table["label"] != table["prediction"]].tolist() == ["5"]
    assert found.worst_group().endswith("The wrong class went to patient 5.")
    assert "split by image" not in str(found.caveats())


@pytest.mark.filterwarnings("ignore:This run starts a new experiment")
def test_a_split_by_image_names_the_groups_that_it_ignored(patients, study):
    found = Findings(Training(patients, study, groups="none", **QUICK).run())
    assert "too high for a new patient" in found.caveats()[0]
    reason, command = found.next_steps()[0]
    assert "each patient in one fold" in reason
    words = shlex.split(command)
    groups = words[words.index("--groups") + 1]
    assert len(set(Training(patients, study, groups=groups, **QUICK).run().groups)) == 8
    assert "each patient" not in str(found.next_steps())


def test_groups_of_mixed_labels_get_no_answer_of_their_own(images, study):
    found = Findings(Training(images, study, groups=r"(\d)\.png", **QUICK).run())
    assert len(found.grouping()) == 1 and len(found.groups()) == 8


def test_groups_that_a_stored_split_cuts_are_not_called_unseen(patients, study):
    experiment = Training(patients, study, **QUICK).run()
    assert "kept in one fold" in Findings(experiment).grouping()[0]
    experiment.stored.manifest.groups[:] = ["1", "2"] * 12
    found = Findings(experiment)
    assert "kept" not in found.grouping()[0] and "patients" not in found.headline()


def test_a_lone_read_out_goes_by_its_name_and_has_maps_without_a_model(images, study):
    found = Findings(Training(images, study, **QUICK).run())
    assert found.headline().startswith("readout_melu4_linear gave")
    assert found.main_rows() == ["readout_melu4_linear"] and not found.has_rivals()
    words = [found.confidence(), found.methods(), found.names(), found.next_steps()]
    assert "ensemble" not in str(words) and "RAF" not in str(words)

    pictures, maps, examples = found.evidence()
    assert len(pictures) == len(maps) == 2 and all(each.mean() > 0 for each in maps)
    by_brightness = examples["label"][pictures.mean((1, 2, 3)).argsort()]
    assert list(by_brightness) == ["dark", "light"]


def test_the_comparison_has_a_row_for_each_method_against_any_baseline(lymphoma):
    found = Findings(lymphoma, baseline="melu4")
    table, scores = found.against_baseline(), lymphoma.scores()
    right = {name: each.argmax(1) == lymphoma.labels for name, each in scores.items()}
    assert found.baseline == table.index[0] == "melu4@1"
    assert set(table.index) == {member.partition("#")[0] for member in scores}
    assert table["difference"]["elu"] == pytest.approx(
        right["elu"].mean() - right["melu4@1"].mean()
    )
    with pytest.raises(ValueError, match="Did you mean 'prelu'"):
        Findings.of(Study.open(resource("data/study")), "perlu", "lymphoma")


def test_the_ensemble_is_set_against_the_baseline_and_its_seeds(lymphoma):
    against_one, against_seeds = Findings(lymphoma).against_relu()
    control = activations_against_seeds(lymphoma)
    assert points(lymphoma.difference("eENS").difference) in against_one
    assert f"activations score {control.activations:.1%}" in against_seeds
    assert f"relu score {control.seeds:.1%}" in against_seeds


def test_a_verdict_needs_a_repeated_seed_and_says_when_it_borrows(
    tmp_path, study, answer
):
    images = class_folders(tmp_path / "cells", count=20)

    def trained(members):
        Training(images, study, activations=members, **TINY).run()
        experiment = Study.open(study).experiment()
        for member in experiment.scores():
            answer(experiment, member, experiment.labels)
        answer(experiment, "elu", 1 - experiment.labels)
        return experiment

    text = comparison_text(trained("relu,elu,prelu"))
    assert "-100.0" in text and "No verdict on elu, prelu" in text
    assert "Worse" not in text and "--activations relu " in text
    assert text.endswith("--repeats 5")

    repeated = trained("relu#1,relu#2")
    worse, unclear, borrowed = verdicts(repeated)
    assert worse == "Worse than relu: elu."
    assert unclear.startswith("Cannot be told apart from relu: prelu.")
    assert "three times as much" in borrowed and borrowed.endswith("elu, prelu.")
    assert "melu run" not in comparison_text(repeated)


@pytest.mark.filterwarnings("ignore:This run starts a new experiment")
def test_a_sweep_without_a_repeated_seed_gets_the_run_that_settles_it(images, study):
    def sweep_after(**changes):
        Training(images, study, activations="relu", **TINY | changes).run()
        return recipes_text(Study.open(study).experiments)

    assert sweep_after(epochs=1) == ""
    text = sweep_after(epochs=2)
    assert "no verdict" in text and "--epochs 1 " in text and "--repeats 5" in text
    text = sweep_after(epochs=1, repeats=2)
    assert "epochs=2" in text and "no verdict" not in text and "melu run" not in text


def test_confidence_says_which_way_it_errs(images, study, answer):
    experiment = Training(images, study, **QUICK).run()
    answer(experiment, "readout_melu4_linear", experiment.labels, 0.7)
    assert "100.0% right, so it is too modest" in Findings(experiment).confidence()
    answer(experiment, "readout_melu4_linear", np.zeros(16, int), 0.7)
    assert "50.0% right, so it is too sure" in Findings(experiment).confidence()


def test_the_methods_state_the_settings_that_were_used(images, study):
    settings = TINY | {"crop": 12, "class_weights": True, "min_steps": 3, "flip": False}
    experiment = Training(images, study, activations="relu,elm_raf", **settings).run()
    methods = Findings(experiment).methods()
    for fact in (
        "16 images in 2 classes",
        "the central 12 pixels",
        "3 epochs, or 3 steps on batches of 8, in fp32, with AdamW",
        "weighted by the inverse",
        "Training images were zoomed by 1 to 1.3",
        "machines (elm_raf)",
    ):
        assert fact in methods
    assert " ," not in methods and " ." not in methods and "read-out" not in methods


def test_a_difference_near_zero_keeps_its_side():
    shares = 0.0004, -0.00002, -3e-17, 0.123
    assert list(map(points, shares)) == ["+0.04", "-0.002", "+0.0", "+12.3"]
