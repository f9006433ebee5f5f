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

_SOURCE = "a folder of class folders, a table of labels, an .npz, an archive or a catalogue name"
_CHECKED = "preset path_column label_column images size oversample crop channels projection folds given_folds groups seed zoom shift flip"


def main(arguments: Sequence[str] | None = None) -> int:
    # A log in a narrow encoding must not fail on a class's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    if [word for word in words if word != "--debug"][:1] == ["lab"] and not {
        "-h",
        "--help",
    } & set(words):
        words.insert(words.index("lab") + 1, "--")  # the rest is Jupyter's to parse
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
    parser.add_argument(
        "--debug", action="store_true", help="show an error's traceback"
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, call: str, summary: str) -> argparse.ArgumentParser:
        # No abbreviations: a later flag would make a script's short form ambiguous.
        added = commands.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        added.set_defaults(call=call)
        added.add_argument(
            "--debug", action="store_true", help="show an error's traceback"
        )
        return added

    run = command(
        "run",
        "batch:run",
        "cross-validate members and their ensembles; alone, the demo",
    )
    run.add_argument("sources", nargs="*", metavar="SOURCE", help=_SOURCE)
    run.add_argument(
        "--out", metavar="STUDY", help="the study's folder (default: studies/PRESET)"
    )
    run.add_argument(
        "--activations",
        metavar="A,B",
        help="members to train (default: the paper's 12; quick: read-outs)",
    )
    run.add_argument(
        "--repeats",
        metavar="N",
        help="seeds of each named member; if none is named, of ReLU",
    )
    run.add_argument(
        "--only-fold", metavar="N", help="train this fold alone, counted from 0"
    )
    run.add_argument(
        "--workers",
        metavar="N",
        help="jobs at a time (default: one for each GPU, or 1)",
    )
    run.add_argument(
        "--slurm",
        nargs="?",
        const={},
        type=_pairs,
        metavar="'KEY=VALUE ...'",
        help="submit to Slurm, as in \"partition=gpu setup='module load cuda'\"",
    )
    run.add_argument(
        "--dry-run",
        action="store_true",
        help="list what is done and what would be trained",
    )
    run.add_argument(
        "--no-report",
        dest="report",
        action="store_false",
        help="do not write report.html",
    )
    _add_recipe(
        run,
        Recipe.model_fields,
        "Backbone, batch size and learning rate may be lists, as in 10,30.",
    )

    check = command(
        "check",
        "reports.check:check",
        "look for faults in a set of images before training",
    )
    check.add_argument("source", metavar="SOURCE", help=_SOURCE)
    check.add_argument(
        "--out", metavar="PNG", help="the contact sheet (default: NAME-check.png)"
    )
    _add_recipe(check, [*_CHECKED.split(), "class_weights"])

    report = command(
        "report", "reports.page:write_report", "write a study's report.html"
    )
    fit = command(
        "fit", "models.fitting:fit", "train an ensemble of a study on all the images"
    )
    for each in (report, fit):
        each.add_argument("study", metavar="STUDY")
        each.add_argument(
            "--data", metavar="SOURCE", help="where the images are, if they have moved"
        )
    report.add_argument(
        "--export", metavar="DIR", help="also write its figures, tables and predictions"
    )
    report.add_argument(
        "--model", metavar="MODEL", help="a model from melu fit, to draw where it looks"
    )
    fit.add_argument(
        "--out", required=True, metavar="MODEL", help="a new folder for the model"
    )
    fit.add_argument(
        "--ensemble",
        metavar="E",
        help="a name, or members as A,B (default: the report's)",
    )
    for name in ("dataset", "recipe", "backbone"):
        fit.add_argument(f"--{name}", help=f"which {name}, if the study has several")
    fit.add_argument(
        "--weights", metavar="FILE", help="the study's file of weights, if it has moved"
    )

    predict = command(
        "predict",
        "reports.predictions:predict_command",
        "classify images with a fitted model",
    )
    predict.add_argument("model", metavar="MODEL")
    predict.add_argument(
        "images",
        nargs="+",
        metavar="IMAGES",
        help="image files, folders, or a labelled set",
    )
    predict.add_argument(
        "--out",
        default="predictions.csv",
        metavar="CSV",
        help="default: predictions.csv",
    )
    predict.add_argument(
        "--tile",
        type=int,
        metavar="N",
        help="classify large images in tiles of N pixels",
    )
    predict.add_argument(
        "--stride",
        type=int,
        metavar="N",
        help="step between tiles (default: their size)",
    )
    predict.add_argument(
        "--explain", metavar="DIR", help="draw where the model looks in each image"
    )
    predict.add_argument(
        "--groups",
        metavar="G",
        help="a labelled set's slides or patients, as in melu run",
    )
    predict.add_argument(
        "--report", metavar="DIR", help="a new folder for a report on a labelled set"
    )

    export = command(
        "export", "models.export:export", "write a fitted model as one ONNX file"
    )
    export.add_argument("model", metavar="MODEL")
    export.add_argument(
        "--out", default="model.onnx", metavar="ONNX", help="default: model.onnx"
    )
    export.add_argument(
        "--depth", help="8-bit, 16-bit or float, if the model was trained on several"
    )
    for each in (report, fit, predict, export):
        each.add_argument(
            "--plugin",
            metavar="FILE",
            help="the plugin that the members need; it is run",
        )
    for each in (run, fit):
        each.add_argument(
            "--unlabelled",
            metavar="FOLDER",
            help="images without labels, for skelm_ and _sk members",
        )
    for each in (run, fit, predict):
        each.add_argument("--device", help="auto, cpu, cuda, cuda:N or mps (untested)")

    lab = command(
        "lab",
        "lab:open_lab",
        "copy the notebooks to a folder and open JupyterLab there",
    )
    lab.add_argument(
        "options",
        nargs="*",
        metavar="DIR or OPTION",
        help="the folder (default: melu-notebooks, or this one if it holds the lessons), and any options "
        "of JupyterLab, such as --no-browser or --port 8890",
    )
    return parser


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
    """Values are quoted as in a shell, and `additional_parameters` holds pairs of its own."""
    options: dict[str, Any] = {}
    try:
        for key, value in (word.split("=", 1) for word in shlex.split(text)):
            key = key.replace("-", "_")
            if key in ("setup", "teardown"):
                options.setdefault(key, []).append(value)
            elif key == "additional_parameters":
                options[key] = options.get(key, {}) | _pairs(value)
            else:
                options[key] = (
                    int(value)
                    if value.isdecimal()
                    else {"true": True, "false": False}.get(value.lower(), value)
                )
    except ValueError:
        example = "partition=gpu time=120 setup='module load cuda'"
        raise argparse.ArgumentTypeError(
            f'expected options such as "{example}", not {text!r}'
        ) from None
    return options
