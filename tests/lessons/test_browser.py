"""A class in a real browser: `melu lab`, run, drag, save, stop, reopen and export."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from support import MELU, ROOT, wait_until

from melu_lib.plots import colour

# These keep JupyterLab from asking the internet for news, updates and extensions.
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
CELLS = [
    "from melu_lib.widgets import *\nlocality_explorer()",
    "drawing = melu_explorer()\ndrawing",
    'training_explorer("relu", epochs=60)',
    'deep_explorer("tanh", depth=2)',
]
BUSY = """import pathlib, time
while not pathlib.Path("go").exists():
    time.sleep(0.1)"""
DESCRIBE = 'print("It is", drawing.describe())'
SOLUTION = """<details><summary>Solution</summary>

| a |
|---|
| 1 |

</details><script>alert(1)</script>"""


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
            # It can hang if a page is still loading.
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(30)
            server.kill()


@pytest.fixture
def lesson(tmp_path):
    """Under a lesson's name, so that `melu lab` takes its folder for its own."""
    cells = [
        *map(nbformat.v4.new_code_cell, [*CELLS, BUSY, DESCRIBE]),
        nbformat.v4.new_markdown_cell(SOLUTION),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    path = tmp_path / "course" / "02_mexican_hats.ipynb"
    path.parent.mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    return path


def open_lesson(page, address):
    page.goto(address)
    page.get_by_text("| Idle").wait_for()


def run_cell(page, index):
    page.locator(".jp-CodeCell .cm-content").nth(index).press("Control+Enter")


def raise_c1(page, to):
    """The dot keeps the focus, and a later Ctrl+S must work from there."""
    page.get_by_label("peak of c1", exact=True).press("ArrowUp")
    page.keyboard.press("ArrowUp")
    wait_for_still(page, f"c1 = {to},")


def wait_for_still(page, settings):
    page.locator(".melu-still", has_text=settings).wait_for(state="attached")


def save(page, lesson, settings):
    page.keyboard.press("Control+s")
    wait_until(lambda: settings in lesson.read_text())


def drag_a_slider(page):
    image = page.wait_for_selector("img.widget-image")
    before = image.get_attribute("src")
    slider = page.locator(".widget-slider", has_text="lift by")
    slider.locator(".noUi-handle").drag_to(slider.locator(".widget-label"))
    wait_for_still(page, "lift by = -1")
    assert image.get_attribute("src") != before and image.is_visible()  # in place


def change_the_run_while_it_plays(page):
    film = page.locator(".melu-live", has_text="problem", has_not_text="depth")
    film.get_by_role("button", name="Play").click()
    film.get_by_text(re.compile(r"epoch \d:")).wait_for()
    film.locator("select").first.select_option("melu4@1")
    wait_for_still(page, "activation = melu4@1")
    film.locator(f'circle[fill="{colour("melu4")}"]').wait_for()
    assert film.get_by_role("button").all_inner_texts() == ["Play"]
    assert film.locator(".melu-chart").count() == 3


def deepen_the_network(page):
    deep = page.locator(".melu-live", has_text="learning rate")
    deep.locator(".widget-slider", has_text="depth").get_by_role("slider").press("End")
    deep.locator(".melu-about", has_text="depth 20").wait_for()
    assert deep.locator(".melu-gradient").get_attribute("d").count("L") == 19
    wait_for_still(page, "depth = 20")
    cut_off = "labels => labels.filter(each => each.scrollWidth > each.clientWidth)"
    assert page.locator(".widget-label:visible").evaluate_all(cut_off) == []


def work_while_the_kernel_is_busy(page, folder):
    """No drag is lost or undone, and no film plays under another's name."""
    page.locator(".melu-live").nth(len(CELLS) - 1).wait_for()
    run_cell(page, len(CELLS))
    for name in ("c3", "c4", "c5"):
        page.get_by_label(f"peak of {name}", exact=True).press("PageUp")
    film = page.locator(".melu-live", has_text="problem", has_not_text="depth")
    film.get_by_role("button", name="Play").click()
    film.locator("select").first.select_option("elu")
    film.get_by_text("Waiting for the kernel").wait_for()
    assert not film.locator(".melu-scene").is_visible()
    run_cell(page, len(CELLS) + 1)
    (folder / "go").touch()
    said = page.locator(".jp-OutputArea-output", has_text="It is your").inner_text()
    assert "c3 = 0.50, c4 = 1.00, c5 = 1.00" in said
    assert page.get_by_label("c5", exact=True).input_value() == "1"
    film.locator(f'circle[fill="{colour("elu")}"]').wait_for()
    page.get_by_text("Waiting for the kernel").first.wait_for(state="detached")


def restart_and_find_the_curve_locked(page):
    page.get_by_role("menuitem", name="Kernel", exact=True).click()
    page.get_by_text("Restart Kernel…", exact=True).click()
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    page.get_by_text("has stopped or restarted").nth(len(CELLS) - 1).wait_for()
    knot = page.locator('[aria-label="knot at 2"]')
    before = knot.get_attribute("aria-valuenow")
    knot.drag_to(page.locator('[aria-label="knot at 3"]'), force=True)
    knot.press("PageUp")
    assert knot.get_attribute("aria-valuenow") == before


def test_explorers_are_saved_reopened_and_exported_as_left(page, lesson, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 3200})
    page.on("dialog", lambda leave_unsaved: leave_unsaved.accept())
    folder, stills = lesson.parent, page.locator(".melu-still")
    left = ["lift by = -1", "slope = 0.25, c1 = 0.6, c2 = -0.9,", "= melu4@1"]

    with melu_lab(folder, tmp_path) as (url, token):
        start = page.request.get(f"{url}?{token}")
        assert start.url.startswith(f"{url}lab/tree/00_start.ipynb")
        address = f"{url}lab/tree/{lesson.name}?{token}"
        open_lesson(page, address)
        for index in range(len(CELLS)):
            run_cell(page, index)
        drag_a_slider(page)
        work_while_the_kernel_is_busy(page, folder)
        change_the_run_while_it_plays(page)
        deepen_the_network(page)
        raise_c1(page, to=0.55)
        assert not any(still.is_visible() for still in stills.all())

        open_lesson(page, address)  # without saving; the kernel runs on
        wait_for_still(page, "c1 = 0.55,")
        save(page, lesson, "c1 = 0.55,")
        open_lesson(page, address)  # now the file has the outputs
        raise_c1(page, to=0.6)
        save(page, lesson, "c1 = 0.6,")
        assert stills.count() == len(CELLS)
        restart_and_find_the_curve_locked(page)
        page.goto("about:blank")

    with melu_lab(folder, tmp_path) as (url, token):
        open_lesson(page, f"{url}lab/tree/{lesson.name}?{token}")
        for settings in left:
            stills.filter(has_text=settings).locator("img").wait_for()
        dead = page.get_by_text("Error displaying widget")
        dead.nth(len(CELLS) - 1).wait_for(state="attached")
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
    ] == [900] * len(CELLS)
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
