import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.font_manager import findSystemFonts, get_font
from matplotlib.text import Text

from melu_lib import plots


def test_long_names_stay_apart_and_many_classes_keep_their_counts():
    name = "invasive ductal carcinoma of grade {} with lymphocytic infiltrate"
    names = [name.format(grade) for grade in range(30)]
    counts = pd.DataFrame(7 * np.eye(30, dtype=int), names, names)
    ax, scale = plots.plot_confusion(counts).axes
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 30
    assert [text.get_text() for text in ax.texts].count("7") == 30
    assert "share" in scale.get_ylabel()


@pytest.mark.filterwarnings("error")
def test_long_chinese_captions_are_drawn_whole_and_do_not_overlap():
    if not any(get_font(path).get_char_index(ord("肿")) for path in findSystemFonts()):
        pytest.skip("no Chinese font")
    name = "伴有淋巴细胞浸润的高级别浸润性导管癌以及周围间质反应"
    figure = plots.plot_images(np.ones((4, 1, 8, 8)), [name] * 4, columns=4)
    figure.savefig(io.BytesIO())
    titles = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    assert [title.get_text().replace("\n", "") for title in titles] == [name] * 4
    boxes = [title.get_window_extent() for title in titles]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
