"""`make site`, read in a browser with no kernel and no network."""

import functools
import http.server
import io
import os
import re
import subprocess
import sys
import threading
import zipfile
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from support import ROOT

from docs.site import downloads
from melu_lib import widgets
from melu_lib.analysis import response, sum_rule

conf = pytest.importorskip("docs.site.conf")

# What Sphinx and its extensions say of each other.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    sphinx = pytest.importorskip("sphinx.application")
    built, warnings = tmp_path_factory.mktemp("site"), io.StringIO()
    sphinx.Sphinx(
        ROOT,
        ROOT / "docs/site",
        built,
        built / ".doctrees",
        "html",
        None,
        None,
        warnings,
    ).build()
    assert [
        line for line in warnings.getvalue().splitlines() if "xref_missing" in line
    ] == []
    return built


@pytest.fixture
def visit(page, site):
    faults = []
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda r: r.url.startswith(("file:", "blob:", "data:")) or faults.append(r.url),
    )
    yield lambda name: page.goto(next(site.glob(name)).as_uri())
    assert faults == []


def heights(page):
    knots = page.locator('[aria-label^="knot at"]:visible').all()
    return {
        float(k.get_attribute("aria-label")[8:]): float(
            k.get_attribute("aria-valuenow")
        )
        for k in knots
    }


def test_every_lesson_and_page_is_in_the_navigation_and_needs_no_other_host(site):
    index = (site / "index.html").read_text(encoding="utf-8")
    for source in [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("docs/*.md")]:
        assert (
            f'href="{source.relative_to(ROOT).with_suffix(".html").as_posix()}"'
            in index
        )
    for built in site.rglob("*.html"):
        assert not re.search(
            r'(src|<link[^>]*href)="(https?:)?//', built.read_text(encoding="utf-8")
        ), built
    assert 'id="melu_lib.widgets.melu_explorer"' in (
        site / "docs/site/reference.html"
    ).read_text("utf-8")


def test_dragging_a_knot_moves_it_alone_and_the_coefficients_are_pythons(page, visit):
    visit("notebooks/02*.html")
    knot = page.get_by_label("knot at 2", exact=True)
    knot.hover()
    before, box = heights(page), knot.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + box["height"] / 2 + 60, steps=3)
    assert knot.bounding_box()["y"] == pytest.approx(
        box["y"] + 60, abs=2
    )  # before the button is let go
    page.mouse.up()
    after = heights(page)
    assert after[2] < before[2] - 1 and after | {2: before[2]} == pytest.approx(before)
    drawing = widgets.melu_explorer()
    names = ["slope", *(f"c{j}" for j in range(1, 8))]
    drawing.scene.values = {
        name: float(page.get_by_label(name, exact=True).input_value()) for name in names
    }
    assert response(drawing.module(), list(after))[:, 0] == pytest.approx(
        list(after.values()), abs=0.02
    )

    page.get_by_label("k", exact=True).fill("16")
    page.get_by_label("maxInput").select_option("255")
    assert len(heights(page)) == 16 and heights(page)[510] == pytest.approx(
        255 * after[2]
    )
    page.get_by_label("knot at 510", exact=True).click(
        timeout=30_000
    )  # no neighbour is in the way
    assert page.locator(".melu-scene").bounding_box()["height"] < 500
    assert (
        page.locator("math").first.is_visible()
        and not page.locator("details pre").first.is_visible()
    )


def test_a_finger_drags_on_a_phone(page, visit):
    page.set_viewport_size({"width": 375, "height": 667})
    visit("notebooks/02*.html")
    knot = page.get_by_label("knot at 1", exact=True)
    knot.evaluate("knot => knot.scrollIntoView({block: 'center', behavior: 'instant'})")
    before, box, screen = (
        heights(page),
        knot.bounding_box(),
        page.context.new_cdp_session(page),
    )
    for kind, lifts in {"touchStart": [0], "touchMove": [50], "touchEnd": []}.items():
        points = [{"x": box["x"] + 9, "y": box["y"] + 17 - lift} for lift in lifts]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert heights(page)[1] > before[1] + 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_browser_sums_members_as_python_does(page, visit):
    visit("notebooks/05*.html")
    experiment, trio = widgets.open_experiments()[0], ["elu", "melu8@1", "relu#2"]
    page.get_by_role("button", name="none").click()
    for member in trio:
        page.get_by_label(member, exact=True).check()
    right = (
        sum_rule([experiment.scores()[member] for member in trio]).argmax(axis=1)
        == experiment.labels
    )
    assert (
        f"sum {100 * np.mean(right):.1f} %"
        in page.locator(".melu-title").first.text_content()
    )


def test_a_training_run_plays_and_search_finds_the_glossary(page, visit):
    visit("notebooks/03*.html")
    film = page.locator(".melu-scene").nth(1)
    boundary = film.locator("g path")
    last = boundary.get_attribute("d")
    film.get_by_role("button", name="Play").click()
    film.get_by_text(re.compile(r"epoch \d\d:")).wait_for()
    film.get_by_role("button", name="Pause").click()
    assert boundary.get_attribute("d") != last
    page.locator(".sidebar-search").fill("eENS")
    page.keyboard.press("Enter")
    page.locator("#search-results").get_by_role(
        "link", name="Glossary"
    ).first.wait_for()


def test_a_download_from_a_server_installs_the_package(page, site, tmp_path):
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        page.goto(f"{address}/notebooks/02_mexican_hats.html")
        page.locator(".melu-beside").wait_for(state="detached")
        with page.expect_download() as saved:
            page.get_by_role("link", name="Download the notebook").click()
        assert saved.value.suggested_filename == "02_mexican_hats.ipynb"
        first, *rest = nbformat.read(saved.value.path(), 4).cells
        assert first.source == downloads.installing_cell(address).source
        assert rest == nbformat.read(ROOT / "notebooks/02_mexican_hats.ipynb", 4).cells
        elsewhere = {"PIP_TARGET": str(tmp_path), "IPYTHONDIR": str(tmp_path / "home")}
        alone = {"PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
        subprocess.run(
            [sys.executable, "-m", "IPython", "-c", first.source],
            env=os.environ | elsewhere | alone | {"PIP_COMPILE": "0"},
            check=True,
        )
        server.shutdown()
    assert (tmp_path / "melu_lib/_shipped/data/study/study.json").exists()


def test_a_site_in_a_folder_offers_the_package_beside_the_notebook(page, visit, site):
    visit("notebooks/01*.html")
    wheel = page.get_by_role("link", name="its package").get_attribute("href")
    assert (site / "notebooks" / wheel).is_file()
    first = nbformat.read(next(site.glob("downloads/01*.ipynb")), 4).cells[0]
    assert first.source.endswith(f'"{wheel.rpartition("/")[2]}"')
    assert page.get_by_text("Open in Colab").count() == 0


def test_known_addresses_give_a_link_to_colab_and_notebooks_that_need_no_editing():
    known = SimpleNamespace(
        html_baseurl="https://example.org/my course",
        on_github="https://github.com/owner/melu/tree/site-notebooks",
    )
    notice = conf.notice("01_activation_tour.ipynb", known)
    assert "its package" not in notice
    assert (
        '"https://colab.research.google.com/github/owner/melu/blob/site-notebooks/'
        '01_activation_tour.ipynb">Open in Colab'
    ) in notice
    link = nbformat.v4.new_markdown_cell("[a](bench.ipynb) [b](../docs/api.md#plots)")
    notebook = nbformat.v4.new_notebook(cells=[link])
    downloads.stand_alone(notebook, known.html_baseurl)
    there = "https://example.org/my%20course"
    assert f'"{there}/downloads/{downloads.WHEEL}"' in notebook.cells[0].source
    assert link.source.split() == [
        f"[a]({there}/notebooks/bench.html)",
        f"[b]({there}/notebooks/../docs/api.html#plots)",
    ]


@pytest.mark.parametrize(
    ("address", "on_github"),
    [
        ("example.org/melu", ""),
        ("https://example.org/index.html", ""),
        ("https://example.org", "https://github.com/owner/melu"),
        ("", "https://github.com/owner/melu/tree/main"),
    ],
)
def test_an_address_that_would_give_dead_links_is_refused(address, on_github):
    config = SimpleNamespace(html_baseurl=address, on_github=on_github)
    with pytest.raises(ValueError, match=r"address|folder on GitHub"):
        conf.check_addresses(None, config)


def test_a_page_with_cells_says_once_that_they_do_not_run(site):
    for source in ROOT.glob("notebooks/*.ipynb"):
        built = (site / f"notebooks/{source.stem}.html").read_text(encoding="utf-8")
        has_code = downloads.has_code(nbformat.read(source, 4))
        assert built.count("The cells do not run") == has_code, source.name
        assert (site / "downloads" / source.name).exists() == has_code


@pytest.mark.parametrize(
    "source", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_no_page_asks_for_what_needs_a_kernel(source, monkeypatch):
    """Such a sentence goes in <span class="melu-kernel">."""
    monkeypatch.setattr(conf, "live", str)
    text = conf.notebook_page(source.read_text(encoding="utf-8"), "")
    cells = nbformat.reads(text, 4).cells
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        if cell.cell_type == "markdown":
            prose = re.sub(r"(?s)```.*?```", "", cell.source)
            asking = r"(?i)slider|melu-kernel|run all cells|run th\w+ (\w+ )?cell"
            is_picture = following and "live" not in following.metadata
            if is_picture and "_explorer(" in following.source:
                asking += r"|(^|\n\n|[.?]\s|now )(move|drag|press|choose|raise|tick)\b"
            assert not re.search(asking, prose), prose


def test_a_deep_network_plays_with_no_kernel(page, visit):
    visit("notebooks/11*.html")
    scene = page.locator(".melu-scene").nth(1)
    trained = scene.locator(".melu-dead").get_attribute("d")
    scene.get_by_label("epoch", exact=True).fill("0")
    assert scene.locator(".melu-dead").get_attribute("d") != trained


def test_nothing_of_the_assignments_solution_is_published(site):
    with zipfile.ZipFile(site / "downloads" / downloads.WHEEL) as wheel:
        names = [
            name for name in wheel.namelist() if not name.endswith((".npz", ".jpg"))
        ]
        published = {name: wheel.read(name) for name in names}
    published |= {
        path: path.read_bytes() for path in site.rglob("*.*") if path.is_file()
    }
    for file, telling in {
        "solution.ipynb": b"BEGIN SOLUTION",
        "rubric.md": b"Earns the mark",
    }.items():
        assert telling in (ROOT / "assignment" / file).read_bytes()
        assert [name for name, data in published.items() if telling in data] == []
