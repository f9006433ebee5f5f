"""The words and numbers by which people name images and their folders."""

import re
from collections.abc import Collection

# What a word marks. A whole may have parts, as a patient has slides.
WHOLES = {
    "patient": "patient",
    "pat": "patient",
    "pt": "patient",
    "pid": "patient",
    "case": "case",
    "subject": "subject",
    "subj": "subject",
    "sub": "subject",
    "person": "subject",
    "participant": "participant",
    "donor": "donor",
    "animal": "animal",
    "mouse": "animal",
    "rat": "animal",
    "plate": "plate",
}
PARTS = {
    "slide": "slide",
    "wsi": "slide",
    "well": "well",
    "specimen": "specimen",
    "biopsy": "specimen",
    "lesion": "lesion",
    "video": "video",
}
NOUNS = WHOLES | PARTS
ID_WORDS = "id|uid|no|nr|num|number|name|code|barcode"
# A word of its own: after something that is no letter, or with a capital in camelCase.
_WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
NOUN = re.compile(
    rf"{_WORD_START}(?i:({'|'.join(sorted(NOUNS, key=len, reverse=True))})"
    rf"(?:[-_ ]?(?:{ID_WORDS}))?)(?![a-z])"
)
PATIENT = re.compile(r"(?i)(p|id)[-_ ]?\d+")  # a folder's name
# These say only that a file is a picture, so their number counts as a bare one.
PICTURE_WORDS = {"img", "im", "image", "pic", "photo", "field", "fov", "roi"}
PICTURE_WORDS |= {"tile", "patch", "crop", "frame", "slice"}

_MAGNIFICATION = r"\d{1,3}(?:\.\d)?x|1000x"
_DYES = (
    "red|green|blue|yellow|cyan|magenta|dapi|hoechst|e?gfp|rfp|yfp|cfp|mcherry|fitc|"
    r"tritc|cy[357]|bf|brightfield|dic|phase|merged?|overlay|ch(?:annel)?[-_ ]?\d{1,2}"
)
# One of several files of a field of view: a channel or a magnification.
VIEW = re.compile(
    rf"(?<![A-Za-z])(?i:{_DYES})(?![A-Za-z\d])"
    rf"|(?<![A-Za-z\d])(?i:{_MAGNIFICATION})(?![A-Za-z\d])"
    r"|(?<=[-_ \d])[cw]\d\d?(?=\.[A-Za-z]|$)"
    r"|(?:^|(?<=/))C\d(?=-\D)"  # as Fiji splits channels
)
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:[0-2]\d|3[01])"
_DATE = rf"(?<!\d)(?:{_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY}|{_DAY}[-.]{_DAY}[-.]{_YEAR})"
_TIME = (
    r"(?:[-_ T]?[0-2]\d[0-5]\d[0-5]\d(?:\d{3})?"
    r"|(?:[-_ T]| at )[0-2]?\d(?:[-_.:hm][0-5]\d){2})"
)
_PLACE = r"(?<![A-Za-z])(?i:(?:x|row)[-_= ]?\d+[\W_]*(?:y|col|column)[-_= ]?\d+)"
MOMENT_OR_PLACE = re.compile(rf"{_DATE}{_TIME}(?!\d)|{_PLACE}")
# The parts of a name that say when, where or how, and never whose.
NO_FIELD = re.compile(
    rf"{MOMENT_OR_PLACE.pattern}|{_DATE}(?!\d)|{VIEW.pattern}"
    r"|(?i:(?<=[\da-f]{8})(?:-[\da-f]{4}){3}-[\da-f]{12})"  # all but a UUID's start
    r"|(?<![A-Za-z\d])\d+x\d+(?![A-Za-z\d])|\.[^.]+$"  # a size, and the extension
)


def noun_in(text: str) -> str:
    """What the text calls a group, such as "patient", or nothing."""
    found = NOUN.search(text)
    return NOUNS[found[1].lower()] if found else ""


def noun_of(names: Collection[str]) -> str:
    """What all the names call a group. "mouse" and "rat" alone are rather classes."""
    nouns = {"" if NOUN.fullmatch(name) else noun_in(name) for name in names}
    return nouns.pop() if len(nouns) == 1 else ""


def plain(heading: str) -> str:
    """The same for "Patient ID" and "patient_id"."""
    return "".join(letter for letter in heading.lower() if letter.isalnum())


def form(text: str) -> str:
    """With x for each run of letters and 0 for each number, so "x0" for "P12"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "x", text))


def are_numbered(names: Collection[str], share: float = 0.9) -> bool:
    return len(_numbers(names)) >= share * len(names)


def are_dates(names: Collection[str]) -> bool:
    return all(re.fullmatch(rf"\D*{_DATE}\D*", name) for name in names)


def count_up(names: Collection[str]) -> bool:
    """Whether distinct names start at 0 or 1, or fill much of the way from there."""
    numbers = set(_numbers(names))
    return bool(numbers) and (min(numbers) <= 1 or max(numbers) <= 3 * len(numbers))


def _numbers(names: Collection[str]) -> list[int]:
    """The last number of each name that has one."""
    found = (re.findall(r"\d{1,18}", name) for name in names)
    return [int(numbers[-1]) for numbers in found if numbers]


def without_view(path: str) -> str:
    """The same for all the channel files and magnifications of one field of view."""
    return VIEW.sub("*", path)
