"""A class in a real browser: `melu lab`, run, drag, save, stop, reopen and export."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from support import MELU, ROOT, wait_until

# These keep JupyterLab from asking the internet for news, updates and extensions.
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
OFFLINE += ["--LabApp.extension_manager=readonly"]
CELLS = [
    "from melu_lib.widgets import *\nlocality_explorer()",
    "melu_explorer()",
    "<details><summary>Solution</summary>\n\n| a |\n|---|\n| 1 |\n\n</details><script>alert(1)</script>",
]


@contextlib.contextmanager
def melu_lab(folder, home):
    """The address and token of a JupyterLab of its own, on loopback."""
    homes = [
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "IPYTHONDIR",
    ]
    environment = (
        os.environ
        | {name: str(home / name) for name in homes}
        | {"PYTHONPATH": str(ROOT)}
    )
    environment["PATH"] = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    command = [
        *MELU,
        "lab",
        "--no-browser",
        "--allow-root",
        "--ip",
        "127.0.0.1",
        "--port=0",
        *OFFLINE,
    ]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:

        def announcement():
            assert server.poll() is None, "JupyterLab stopped"
            return "".join(
                path.read_text()
                for path in home.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json")
            )

        try:
            wait_until(announcement)
            about = json.loads(announcement())
            yield about["url"], f"token={about['token']}"
        finally:
            server.terminate()
            with contextlib.suppress(
                subprocess.TimeoutExpired
            ):  # it can hang if a page is still loading
                server.wait(30)
            server.kill()


def test_explorers_are_saved_reopened_and_exported_as_they_were_left(page, tmp_path):
    cells = [
        *map(nbformat.v4.new_code_cell, CELLS[:2]),
        nbformat.v4.new_markdown_cell(CELLS[2]),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (folder := tmp_path / "course").mkdir()
    # Under a lesson's name, so that `melu lab` takes this for its own folder and must leave the file alone.
    lesson = folder / "02_mexican_hats.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), lesson)
    page.set_viewport_size({"width": 1280, "height": 1500})
    stills, left = (
        page.locator(".melu-still"),
        ["lift by = -1", "slope = 0.25, c1 = 0.55, c2 = -0.9,"],
    )

    with melu_lab(folder, tmp_path) as (url, token):
        assert page.request.get(f"{url}?{token}").url.startswith(
            f"{url}lab/tree/00_start.ipynb"
        )
        page.goto(f"{url}lab/tree/{lesson.name}?{token}")
        page.get_by_text("| Idle").wait_for()
        for index in range(2):
            page.locator(".jp-CodeCell .cm-content").nth(index).press("Control+Enter")
        page.locator(".melu-scene").wait_for()
        image = page.wait_for_selector("img.widget-image")
        before, slider = (
            image.get_attribute("src"),
            page.locator(".widget-slider", has_text="lift by"),
        )
        slider.locator(".noUi-handle").drag_to(slider.locator(".widget-label"))
        page.get_by_label("peak of c1", exact=True).press("ArrowUp")
        page.keyboard.press(
            "ArrowUp"
        )  # the dot keeps the focus, and Ctrl+S below must work from there
        for settings in left:
            stills.filter(has_text=settings).wait_for(state="attached")
        assert (
            image.get_attribute("src") != before and image.is_visible()
        )  # redrawn in place
        assert not any(still.is_visible() for still in stills.all())
        page.keyboard.press("Control+s")
        wait_until(lambda: all(settings in lesson.read_text() for settings in left))
        page.goto("about:blank")

    with melu_lab(folder, tmp_path) as (url, token):
        page.goto(f"{url}lab/tree/{lesson.name}?{token}")
        page.get_by_text("| Idle").wait_for()
        for settings in left:
            stills.filter(has_text=settings).locator("img").wait_for()
        dead = page.get_by_text("Error displaying widget")
        dead.nth(1).wait_for(state="attached")
        assert not any(error.is_visible() for error in dead.all())
        handout = page.request.get(
            f"{url}nbconvert/html/{lesson.name}?sanitize_html=true&{token}"
        ).text()

    assert not (folder / "melu-notebooks").exists()
    page.set_content(handout[handout.index("<body") :])
    text = page.locator("body").inner_text()
    assert (
        all(settings in text for settings in left)
        and "which lie between 0 and 4" in text
    )
    assert "<" not in text and "alert(1)" not in handout
    assert [
        image.evaluate("image => image.naturalWidth")
        for image in page.locator("img").all()
    ] == [900] * 2
    assert (
        page.locator("details th").count() == 1 and not page.locator("th").is_visible()
    )


@pytest.mark.parametrize(
    ("words", "folder", "passed"),
    [
        ([], "melu-notebooks", []),
        (["course", "--port", "8890"], "course", ["--port", "8890"]),
        (
            ["--port", "8890", "--no-browser", "course"],
            "course",
            ["--port", "8890", "--no-browser"],
        ),
    ],
)
def test_melu_lab_tells_its_folder_from_jupyters_options(
    words, folder, passed, tmp_path, monkeypatch
):
    from melu_lib.cli import main

    started = []
    monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", started.extend)
    monkeypatch.chdir(tmp_path)
    assert main(["lab", *words]) == 0
    assert (
        started[0] == f"--ServerApp.root_dir={tmp_path / folder}"
        and started[3:] == passed
    )
    assert [path.name for path in tmp_path.iterdir()] == [folder]
    assert main(["lab", "one", "two"]) == 1
