"""The report's tables on paper."""

import pandas as pd
from lessons.conftest import browser, page  # noqa: F401

from melu_lib.reports.tables import as_html
from melu_lib.reports.templates import render

A4_TEXT_WIDTH = 642  # pixels, between margins of 2 cm
BROKEN_NUMBERS = r"""() => {
  const broken = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    for (const number of text.data.matchAll(/[-+]?\d[\d.]+(e-\d+)?%?/g)) {
      const range = new Range();
      range.setStart(text, number.index);
      range.setEnd(text, number.index + number[0].length);
      if (range.getClientRects().length > 1) broken.push(number[0]);
    }
  }
  return broken;
}"""


def test_a_crowded_table_fits_a4_and_breaks_no_number(page):  # noqa: F811
    row = {"recipe": "learning_rate=1e-05 epochs=120", "path": "folder/" + "name" * 30}
    row |= {"mean": 0.817, "difference": -0.012, "p": 0.0091, "p_holm": 3.1e-05}
    row |= {"difference_low": -0.036, "difference_high": 1e-7, "detectable": 0.059}
    table = pd.DataFrame([row | {"verdict": "cannot be told apart"}])
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 900})
    page.emulate_media(media="print")
    page.set_content(render("page.jinja", title="", stamp="", body=as_html(table)))
    assert "0.0091" in page.inner_text("table")
    assert page.evaluate(BROKEN_NUMBERS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= A4_TEXT_WIDTH
