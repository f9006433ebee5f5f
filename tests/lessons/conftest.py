import shutil

import pytest

from melu_lib import Study, Training, reference_path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


# No longer than a module, since Playwright's event loop is in the way of papermill's.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser):
    with browser.new_page(
        viewport={"width": 1280, "height": 720}, has_touch=True
    ) as opened:
        opened.set_default_timeout(200_000)
        yield opened


def trained(folder, **settings):
    with reference_path():
        Training(out=folder, epochs=1, size=16, folds=2, device="cpu", **settings).run()
    return folder


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "study"
    return Study.open(
        trained(folder, activations="relu,elu,melu8@1,melu8@255,aplu,relu#1")
    )


@pytest.fixture(scope="session")
def readout_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readouts") / "study"
    settings = {"preset": "quick", "backbone": "small", "weights": "none"}
    return Study.open(
        trained(folder, activations="readout_relu,readout_melu4", **settings)
    )


@pytest.fixture(scope="session")
def bare_study(tmp_path_factory):
    """The least that a user can bring: one member, not ReLU; one fold; an odd name."""
    folder = trained(
        tmp_path_factory.mktemp("bare") / "study", activations="elu", only_fold=1
    )
    (folder / "datasets" / "simulated").rename(folder / "datasets" / "$x_$ &amp;")
    return Study.open(folder)
