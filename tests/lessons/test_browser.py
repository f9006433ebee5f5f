"""The whole path of a slider: browser, JupyterLab, kernel, and back to the picture."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

from melu_lib import resource

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE = 300
PIXELS = """image => {
    const canvas = new OffscreenCanvas(image.naturalWidth || 1, image.naturalHeight || 1).getContext("2d");
    if (!image.complete || !image.naturalWidth) return null;
    canvas.drawImage(image, 0, 0);
    return canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data.reduce((a, b) => a + b);
}"""


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook with one explorer, in a JupyterLab of its own on loopback."""
    cell = nbformat.v4.new_code_cell("from melu_lib.widgets import melu_explorer\nmelu_explorer()")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "try.ipynb")
    homes = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = os.environ | {name: str(tmp_path / name) for name in homes}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment["PYTHONPATH"] = str(resource("notebooks").parent)
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    # These keep JupyterLab from asking the internet for news, updates and extensions.
    command += [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:

        def announcement():
            assert server.poll() is None, "JupyterLab stopped"
            return "".join(path.read_text() for path in tmp_path.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json"))

        try:
            about = json.loads(wait_for(announcement))
            yield f"{about['url']}lab/tree/try.ipynb?token={about['token']}"
        finally:
            server.terminate()


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_moving_a_slider_in_jupyterlab_redraws_the_plot_in_place(lab):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-CodeCell .cm-content").first.press("Control+Enter")
        image = page.wait_for_selector("img.widget-image")
        before = wait_for(lambda: image.evaluate(PIXELS))

        handle = page.locator(".widget-slider", has_text="slope").locator(".noUi-handle")
        handle.drag_to(page.locator(".widget-slider", has_text="slope").locator(".widget-label"))

        wait_for(lambda: image.evaluate(PIXELS) not in (None, before))
        assert image.evaluate("image => image.isConnected")
        assert page.locator(".jp-OutputArea img").count() == 1
