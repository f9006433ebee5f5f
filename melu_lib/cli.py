"""The `melu` command: argument parsing only."""

import argparse
import io
import shlex
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, Literal, get_args, get_origin

from melu_lib.support.version import __version__
from melu_lib.training.recipe import Recipe

_SOURCE = (
    "a folder of class folders, a table of labels, an .npz, an archive or a catalogue "
    "name"
)
_TABLE_SETTINGS = ("path_column", "label_column", "images")
_CHECKED_SETTINGS = (
    *("preset", *_TABLE_SETTINGS, "size", "oversample", "crop", "channels"),
    *("projection", "folds", "given_folds", "groups", "seed", "zoom", "shift", "flip"),
    "class_weights",
)
# Flags that several commands take, as (what its value is called, help).
_SHARED = {
    "--data": ("SOURCE", "where the images are, if they have moved"),
    "--dataset": ("D", "which dataset, if the study has several"),
    "--recipe": ("R", "which recipe, if the study has several; its start is enough"),
    "--backbone": ("B", "which backbone, if the study has several"),
    "--plugin": ("FILE", "the plugin that the members need; it is run"),
    "--unlabelled": ("FOLDER", "images without labels, for skelm_ and _sk members"),
    "--device": ("DEVICE", "auto, cpu, cuda, cuda:N or mps (untested)"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    # A log in a narrow encoding must not fail on a class's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = next((word for word in words if word != "--debug"), None)
    if command == "lab" and "-h" not in words and "--help" not in words:
        words.insert(words.index("lab") + 1, "--")  # The rest is Jupyter's to parse.
    options = vars(_parser().parse_args(words))
    debug = options.pop("debug")
    module, _, function = options.pop("call").partition(":")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"Warning: {message}", file=sys.stderr
            )
            getattr(import_module(f"melu_lib.{module}"), function)(**options)
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        if debug:
            raise
        print(f"melu: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nmelu: stopped. Finished folds of a study are kept.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="melu", description="Ensembles of CNNs that differ in their activation."
    )
    _add_debug(parser)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, call, add_arguments in (
        ("check", "checking:check", _check),
        ("run", "batch:run", _run),
        ("report", "reporting:write_report", _report),
        ("fit", "fitting:fit", _fit),
        ("predict", "predicting:predict_command", _predict),
        ("export", "exporting:export", _export),
        ("lab", "lab:open_lab", _lab),
    ):
        command = commands.add_parser(
            name,
            help=add_arguments.__doc__,
            description=add_arguments.__doc__,
            allow_abbrev=False,  # A later flag would make a short form ambiguous.
            argument_default=argparse.SUPPRESS,
        )
        command.set_defaults(call=call)
        add_arguments(command)
        _add_debug(command)
    return parser


def _check(command: argparse.ArgumentParser) -> None:
    """Look for faults in a set of images before training."""
    add = command.add_argument
    add("source", metavar="SOURCE", help=_SOURCE)
    add("--out", metavar="PNG", help="the contact sheet (default: NAME-check.png)")
    _add_recipe(command, _CHECKED_SETTINGS)


def _run(command: argparse.ArgumentParser) -> None:
    """Cross-validate members and their ensembles. With no source, run the demo."""
    add = command.add_argument
    add("sources", nargs="*", metavar="SOURCE", help=_SOURCE)
    add("--out", metavar="STUDY", help="the study's folder (default: studies/PRESET)")
    add(
        "--activations",
        metavar="A,B",
        help="members to train (default: the paper's 12; quick: one read-out)",
    )
    add(
        "--repeats",
        metavar="N",
        help="seeds of each named member (default: 1, or 6 under scratch), or else of "
        "the baseline (5)",
    )
    add("--only-fold", metavar="N", help="train this fold alone, counted from 0")
    add("--workers", metavar="N", help="jobs at a time (default: one a GPU, or 1)")
    add(
        "--slurm",
        nargs="?",
        const={},
        type=_pairs,
        metavar="'KEY=VALUE ...'",
        help="submit to Slurm, as in \"partition=gpu setup='module load cuda'\"",
    )
    add("--dry-run", action="store_true", help="list what is done and what is not")
    add("--no-report", dest="report", action="store_false", help="skip report.html")
    _add_shared(command, "--unlabelled", "--device")
    lists = "The backbone and any number may be a list, as in 10,30."
    _add_recipe(command, Recipe.model_fields, lists)


def _report(command: argparse.ArgumentParser) -> None:
    """Write a study's report.html."""
    add = command.add_argument
    add("study", metavar="STUDY")
    add("--export", metavar="DIR", help="also write figures, tables and predictions")
    add("--model", metavar="MODEL", help="a model from melu fit, to see where it looks")
    add("--baseline", metavar="MEMBER", help="what the others are compared with")
    _add_shared(command, "--dataset", "--recipe", "--data", "--plugin")


def _fit(command: argparse.ArgumentParser) -> None:
    """Train an ensemble of a study on all the images."""
    add = command.add_argument
    add("study", metavar="STUDY")
    add("--out", required=True, metavar="MODEL", help="a new folder for the model")
    add("--ensemble", metavar="E", help="a name, or A,B (default: the report's)")
    add("--weights", metavar="FILE", help="the study's weights file, if it has moved")
    _add_shared(command, *_SHARED)


def _predict(command: argparse.ArgumentParser) -> None:
    """Classify images with a fitted model."""
    add = command.add_argument
    add("model", metavar="MODEL")
    add("images", nargs="+", metavar="IMAGES", help="files, folders or a labelled set")
    add("--out", default="predictions.csv", metavar="CSV", help="default: %(default)s")
    add("--tile", type=int, metavar="N", help="classify slides in tiles of N pixels")
    add("--stride", type=int, metavar="N", help="step between tiles (default: N)")
    add("--explain", metavar="DIR", help="draw where the model looks in each image")
    add("--groups", metavar="G", help="patients or slides (default: as the model's)")
    add(
        "--new-groups",
        action="store_true",
        help="none was trained on, whatever its name",
    )
    for name in _TABLE_SETTINGS:
        add(
            f"--{name.replace('_', '-')}",
            dest="image_folder" if name == "images" else name,
            metavar="X",
            help=Recipe.model_fields[name].description,
        )
    add("--report", metavar="DIR", help="a new folder for a report on a labelled set")
    _add_shared(command, "--plugin", "--device")


def _export(command: argparse.ArgumentParser) -> None:
    """Write a fitted model as one ONNX file."""
    add = command.add_argument
    add("model", metavar="MODEL")
    add("--out", default="model.onnx", metavar="ONNX", help="default: %(default)s")
    add("--depth", help="such as 8-bit or DICOM, if the model was trained on several")
    _add_shared(command, "--plugin")


def _lab(command: argparse.ArgumentParser) -> None:
    """Copy the notebooks to a folder and open JupyterLab there."""
    command.add_argument(
        "options",
        nargs="*",
        metavar="DIR or OPTION",
        help="the folder (default: melu-notebooks, or this one if it holds the "
        "lessons), and any options of JupyterLab, such as --no-browser or --port 8890",
    )


def _add_debug(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--debug", action="store_true", help="show tracebacks")


def _add_shared(command: argparse.ArgumentParser, *flags: str) -> None:
    for flag in flags:
        value, meaning = _SHARED[flag]
        command.add_argument(flag, metavar=value, help=meaning)


def _add_recipe(
    parser: argparse.ArgumentParser, names: Iterable[str], remark: str = ""
) -> None:
    group = parser.add_argument_group(
        "recipe", f"Each overrides the preset's value. {remark}"
    )
    for name in names:
        field = Recipe.model_fields[name]
        options: dict[str, Any] = {"metavar": "N" if field.annotation is int else "X"}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif get_origin(field.annotation) is Literal:
            options = {"metavar": "|".join(get_args(field.annotation))}
        group.add_argument(
            f"--{name.replace('_', '-')}", help=field.description, **options
        )


def _pairs(text: str) -> dict[str, Any]:
    """Values are quoted as in a shell. `additional_parameters` holds more pairs."""
    options: dict[str, Any] = {}
    try:
        for key, value in (word.split("=", 1) for word in shlex.split(text)):
            key = key.replace("-", "_")
            if key in ("setup", "teardown"):
                options.setdefault(key, []).append(value)
            elif key == "additional_parameters":
                options[key] = options.get(key, {}) | _pairs(value)
            elif value.isdecimal():
                options[key] = int(value)
            else:
                options[key] = {"true": True, "false": False}.get(value.lower(), value)
    except ValueError:
        example = "partition=gpu time=120 setup='module load cuda'"
        raise argparse.ArgumentTypeError(
            f'expected options such as "{example}", not {text!r}'
        ) from None
    return options
