import pytest

from melu_lib import Study, Training, reference_path


def trained(folder, **settings):
    with reference_path():
        Training(out=folder, epochs=1, size=16, folds=2, device="cpu", **settings).run()
    return folder


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "study"
    return Study.open(trained(folder, activations="relu,elu,melu8@1,melu8@255,aplu,relu#1"))


@pytest.fixture(scope="session")
def bare_study(tmp_path_factory):
    """The least that a user can bring: one member that is not ReLU, one fold, and a name that is not TeX."""
    folder = trained(tmp_path_factory.mktemp("bare") / "study", activations="elu", only_fold=1)
    (folder / "datasets" / "simulated").rename(folder / "datasets" / "$x_$ &amp;")
    return Study.open(folder)
