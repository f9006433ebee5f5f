"""`melu fit`: an ensemble trained on all the images, in a folder that stands by itself."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from melu_lib.datasets.cautions import traits
from melu_lib.files import atomic, write_json
from melu_lib.members import headline_ensemble, is_elm, split_repeat
from melu_lib.messages import unknown
from melu_lib.networks.backbones import is_weights_file
from melu_lib.study import storage
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import find_dataset
from melu_lib.study.parameters import run_checked_plugin
from melu_lib.study.progress import Progress
from melu_lib.study.reader import Study
from melu_lib.study.trainer import Trainer, load_for
from melu_lib.training.hardware import pick_device, releasing_memory
from melu_lib.training.loop import has_diverged
from melu_lib.training.recipe import Recipe, as_list

HASH_PREFIX = 16


def fit(
    study: str | Path | Study,
    out: str | Path,
    *,
    ensemble: str | list[str] | None = None,
    data: str | Path | None = None,
    dataset: str | None = None,
    recipe: str | None = None,
    backbone: str | None = None,
    weights: str | Path | None = None,
    plugin: str | Path | None = None,
    unlabelled: str | Path | None = None,
    device: str | None = None,
) -> Path:
    """Trains an ensemble of `study` on all the images, and returns the new folder `out`.

    `ensemble` is a name or a list of members; the default is the report's. `data` says where the
    images are now. `dataset`, `recipe` and `backbone` pick one of several experiments.
    """
    folder = Path(out).expanduser().absolute()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{out} already exists. Choose a new folder for the model.")
    experiment = (study if isinstance(study, Study) else Study.open(study)).experiment(
        dataset, recipe, backbone
    )
    members = _choose(experiment, ensemble)
    hashes = experiment._recipe["hashes"]
    run_checked_plugin(plugin, hashes.get("plugin"), "study")
    settings = Recipe(**experiment.settings | {"plugin": plugin} | ({"weights": weights} if weights else {}))
    if storage.file_hashes(settings).get("weights") != hashes.get("weights") or (
        weights and "weights" not in hashes
    ):
        raise ValueError(f"{settings.weights} are not the weights that the study started from.")
    images = load_for(data, settings) if data else find_dataset(experiment)
    same = images.fingerprint == experiment._described["fingerprint"]
    if not same:
        print("These are not the study's images, so its accuracy does not describe this model.")
    trainer = Trainer(images, settings, pick_device(device), str(unlabelled) if unlabelled else None)
    for member in members:
        if "+" in member and trainer.stored_name(member.partition("+")[0]) != split_repeat(member)[0]:
            raise ValueError(
                f"{member} needs the study's unlabelled images. Give their folder with --unlabelled."
            )

    # A shared model does not say where its owner keeps files.
    shared = {"plugin": plugin and "plugin.py"}
    shared |= {"weights": Path(settings.weights).name} if is_weights_file(settings.weights) else {}
    with atomic(folder) as scratch, releasing_memory():
        scratch.mkdir()
        described = {
            "format": storage.FORMAT,
            "dataset": images.name,
            "simulated": images.simulated,
            "classes": images.classes,
            "settings": settings.model_dump(mode="json") | shared,
            "hashes": hashes,
            "scaling": images.scaling,
            "traits": traits(images.images, images.files).agg(["min", "max"]).to_dict("list"),
            "versions": storage.library_versions(),
            "members": _train_all(trainer, members, scratch),
            "trained_on": sorted(set(images.files["pixel_hash"].str[:HASH_PREFIX])),
        }
        write_json(described, scratch / "model.json")
        if plugin:
            shutil.copyfile(plugin, scratch / "plugin.py")
        if folder.exists():
            folder.rmdir()  # Windows does not rename onto an empty folder.
    print(f"Model: {folder} ({len(members)} members, trained on {len(images):,} images)")
    return folder


def _choose(experiment: Experiment, ensemble: str | list[str] | None) -> list[str]:
    named, status = experiment.ensembles(), experiment.status()
    if not named:
        raise ValueError(f"No member of {experiment!r} finished soundly.")
    if ensemble is None:
        return named[str(headline_ensemble(named))]
    if isinstance(ensemble, str) and ensemble in named:
        return named[ensemble]
    members = list(dict.fromkeys(experiment._stored_name(name) for name in as_list(ensemble)))
    for member in members or [str(ensemble)]:
        if member not in status:
            raise unknown("ensemble or member", member, [*named, *status])
        if status[member] == "diverged":
            raise ValueError(f"{member} diverged in the study. Leave it out.")
    return members


def _train_all(trainer: Trainer, members: list[str], folder: Path) -> dict[str, dict[str, Any]]:
    def save(tensors: dict[str, Any], name: str) -> None:
        dense = {key: torch.as_tensor(value).cpu().contiguous() for key, value in tensors.items()}
        # Not save_file, whose files only their owner can read.
        (folder / f"{name}.safetensors").write_bytes(safetensors.torch.save(dense))

    rows = np.arange(len(trainer.data))
    progress = Progress("Fitting", sum(trainer.steps(member, len(rows)) for member in members))
    described: dict[str, dict[str, Any]] = {}
    for member in members:
        if is_elm(member):
            head = trainer.head(member, rows, None)
            save(head.arrays, member)
            save(trainer.backbone.state_dict(), "backbone")
            described[member] = {"elm": head.settings}
            progress.step()
            continue
        network, layers, losses = trainer.network(member, rows, None, progress.step)
        if has_diverged(losses, len(trainer.data.classes)):
            raise RuntimeError(f"{member} diverged on all the images. Leave it out with --ensemble.")
        save(network.state_dict(), member)
        described[member] = {"layers": layers}
    progress.close()
    return described
