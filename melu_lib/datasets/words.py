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
ID_WORDS = "id|no|nr|num|number|name|code|barcode"
# A word of its own: after something that is no letter, or with a capital in camelCase.
_WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
NOUN = re.compile(
    rf"{_WORD_START}(?i:({'|'.join(sorted(NOUNS, key=len, reverse=True))})"
    rf"(?:[-_ ]?(?:{ID_WORDS}))?)(?![a-z])"
)
# These say only that a file is a picture, so their number counts as a bare one.
PICTURE_WORDS = {"img", "im", "image", "pic", "photo", "sample", "field", "fov", "roi"}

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
UUID = r"[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
_POSITIONS = (
    "[fhtvwxyz]|row|col|column|tile|patch|crop|frame|slice|level|part|idx|index|"
    "aug|rot|copy|class|label|images"
)
_DATE = r"(?:19|20)\d\d([-_.]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])"
_TIME = (
    r"(?:[-_ T]| at )(?:[0-2]\d[0-5]\d[0-5]\d(?:\d{3})?|[0-2]?\d(?:[-_.:hm][0-5]\d){2})"
)
# A part of a name that says where or when, and never whose. One letter counts only in
# lower case or as a coordinate, since F12 and H03 may be an animal and a well.
NO_SUBJECT = re.compile(
    rf"(?<!\d){_DATE}(?:{_TIME})?(?!\d)"
    r"|(?<![A-Za-z\d])\d+x\d+(?![A-Za-z\d])"
    rf"|(?<![A-Za-z])(?:[XYZ]|(?=[a-z]|[A-Z][A-Za-z])(?i:{_POSITIONS}))[-_= ]?\d+"
    rf"|{VIEW.pattern}"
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


def numbers_in(names: Collection[str]) -> list[int]:
    """The first number of each name that has one."""
    found = (re.search(r"\d{1,18}", name) for name in names)
    return [int(number[0]) for number in found if number]


def are_numbered(names: Collection[str]) -> bool:
    return len(numbers_in(names)) >= 0.9 * len(names)


def count_up(names: Collection[str]) -> bool:
    """Whether distinct names run 1, 2, 3 or A, B, C, perhaps with gaps."""
    if all(len(name) == 1 for name in names):
        return True
    numbers = set(numbers_in(names))
    if not are_numbered(names) or 2 * len(numbers) < len(names):
        return False
    return min(numbers) <= 2 and max(numbers) <= 3 * len(numbers) + 2


def without_view(path: str) -> str:
    """The same for all the channel files and magnifications of one field of view."""
    return VIEW.sub("*", path)
