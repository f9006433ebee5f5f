"""`melu fit`: an ensemble trained on all the images, in a folder that stands by itself."""

import shutil
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from melu_lib.datasets.cautions import traits
from melu_lib.members import member_named
from melu_lib.members.material import Material
from melu_lib.members.names import Name, headline_ensemble
from melu_lib.members.plugins import Plugin, run_checked_plugin
from melu_lib.members.protocol import About, Member
from melu_lib.models.record import HASH_PREFIX, ModelRecord
from melu_lib.networks.backbones import is_weights_file
from melu_lib.runs.progress import Progress
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import find_dataset
from melu_lib.study.reader import Study
from melu_lib.study.results import Stored, library_versions
from melu_lib.study.storage import weights_hash
from melu_lib.support.files import atomic, file_hash
from melu_lib.support.messages import unknown
from melu_lib.training.hardware import describe_hardware, pick_device, releasing_memory
from melu_lib.training.inputs import load_for
from melu_lib.training.recipe import as_list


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

    >>> fit("study", "model", ensemble="relu,melu4")  # doctest: +SKIP
    """
    folder = Path(out).expanduser().absolute()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(
            f"{out} already exists. Choose a new folder for the model."
        )
    experiment = (study if isinstance(study, Study) else Study.open(study)).experiment(
        dataset, recipe, backbone
    )
    stored, names = experiment.stored, _choose(experiment, ensemble)
    ran = run_checked_plugin(plugin, stored.record.hashes.get("plugin"), "study")
    members = [_as_in_study(name, stored, ran) for name in names]
    settings = stored.recipe.replace(weights=weights or stored.recipe.weights)
    hashes = weights_hash(settings)
    if hashes.get("weights") != stored.record.hashes.get("weights") or (
        weights and not hashes
    ):
        raise ValueError(
            f"{settings.weights} are not the weights that the study started from."
        )
    images = load_for(data, settings) if data else find_dataset(experiment)
    if images.fingerprint != stored.dataset.fingerprint:
        print(
            "These are not the study's images, so its accuracy does not describe this model."
        )
    material = Material(
        images, settings, pick_device(device), str(unlabelled) if unlabelled else None
    )
    for name in (member.name for member in members):
        if name.unlabelled not in ("", material.unlabelled_hash):
            raise ValueError(
                f"{name} needs the study's unlabelled images. Give their folder with --unlabelled."
            )

    # A shared model does not say where its owner keeps files.
    shared = {"plugin": plugin and "plugin.py"}
    shared |= (
        {"weights": Path(settings.weights).name}
        if is_weights_file(settings.weights)
        else {}
    )
    with atomic(folder) as scratch, releasing_memory():
        scratch.mkdir()
        trained = _train_all(material, members, scratch)
        ModelRecord(
            dataset=images.name,
            simulated=images.simulated,
            classes=images.classes,
            settings=settings.model_dump(mode="json") | shared,
            hashes=hashes | ({"plugin": ran.hash} if ran else {}),
            scaling=images.scaling,
            traits=traits(images.images, images.files)
            .agg(["min", "max"])
            .to_dict("list"),
            versions=library_versions(),
            members=trained,
            trained_on=sorted(set(images.files["pixel_hash"].str[:HASH_PREFIX])),
            checksums={
                file.name: file_hash(file)
                for file in sorted(scratch.glob("*.safetensors"))
            },
        ).write(scratch / "model.json")
        if plugin:
            shutil.copyfile(plugin, scratch / "plugin.py")
        if folder.exists():
            folder.rmdir()  # Windows does not rename onto an empty folder.
    print(
        f"Model: {folder} ({len(members)} members, trained on {len(images):,} images)"
    )
    return folder


def _choose(experiment: Experiment, ensemble: str | list[str] | None) -> list[str]:
    named, status = experiment.ensembles(), experiment.status()
    if not named:
        raise ValueError(f"No member of {experiment!r} finished soundly.")
    if ensemble is None:
        return named[str(headline_ensemble(named))]
    if isinstance(ensemble, str) and ensemble in named:
        return named[ensemble]
    members = list(
        dict.fromkeys(experiment.stored.full_name(name) for name in as_list(ensemble))
    )
    for member in members or [str(ensemble)]:
        if member not in status:
            raise unknown("ensemble or member", member, [*named, *status])
        if status[member] == "diverged":
            raise ValueError(f"{member} diverged in the study. Leave it out.")
    return members


def _as_in_study(text: str, stored: Stored, plugin: Plugin | None) -> Member:
    """The member, provided that this process has the code that made its results."""
    name = Name.parse(text)
    wanted = name.code or stored.code.current.get(name.base)
    advice = "Give its plugin with --plugin, or register it as it was."
    try:
        member = member_named(str(replace(name, code="")))
    except ValueError:
        raise ValueError(
            f"{name} was trained with code of your own. {advice}"
        ) from None
    if wanted and member.code(plugin) != wanted:
        raise ValueError(
            f"{name} was trained with other code than it has now. {advice}"
        )
    return member


def _train_all(
    material: Material, members: list[Member], folder: Path
) -> dict[str, About]:
    rows = np.arange(len(material.data))
    trains_network = not all(member.closed_form for member in members)
    print(
        describe_hardware(
            material.device, material.recipe.precision if trains_network else None
        )
    )
    shared = sum(kind.shared_steps for kind in {type(member) for member in members})
    progress = Progress(
        "Fitting",
        shared + sum(member.steps(material.recipe, len(rows)) for member in members),
    )
    described = {}
    for member in map(copy, members):  # The copy takes what it learns with it.
        member.fit(material, rows, None, progress.step)
        described[str(member.name)], files = member.save(material)
        for name, tensors in files.items():
            dense = {
                key: torch.as_tensor(value).cpu().contiguous()
                for key, value in tensors.items()
            }
            # Not save_file, whose files only their owner can read.
            (folder / f"{name}.safetensors").write_bytes(safetensors.torch.save(dense))
    progress.close()
    return described
