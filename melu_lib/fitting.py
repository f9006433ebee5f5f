"""`melu fit`: an ensemble trained on all the images, in a folder that stands alone."""

import shutil
from copy import copy
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from melu_lib.datasets.cautions import traits
from melu_lib.datasets.load import Dataset
from melu_lib.datasets.ties import LOSSY
from melu_lib.members import member_named
from melu_lib.members.material import Material
from melu_lib.members.names import headline_ensemble
from melu_lib.members.network import NetworkMember
from melu_lib.members.plugins import Plugin, plugin_behind, run_checked_plugin
from melu_lib.members.protocol import About, Member
from melu_lib.models.memory import DIGITS, anonymous, as_written, group_hash, likenesses
from melu_lib.models.record import PYTHON, ModelRecord
from melu_lib.networks.backbones import is_weights_file
from melu_lib.networks.states import separate_tensors
from melu_lib.networks.timm_models import save_description
from melu_lib.reports.card import CARD, card_text
from melu_lib.study.codes import member_as_in
from melu_lib.study.experiment import Experiment
from melu_lib.study.origin import read_dataset
from melu_lib.study.reader import Study
from melu_lib.study.results import Stored, library_versions
from melu_lib.study.storage import weights_hash
from melu_lib.support.files import file_hash
from melu_lib.support.messages import unknown
from melu_lib.support.outputs import filling, settle_folder
from melu_lib.support.progress import Progress
from melu_lib.training.hardware import describe_hardware, pick_device, releasing_memory
from melu_lib.training.inputs import load_for
from melu_lib.training.recipe import Recipe, as_list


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
    """Trains an ensemble of `study` on all the images. Returns the new folder `out`.

    `ensemble` is a name or a list of members; the default is the report's. `data` says
    where the images are now. `dataset`, `recipe` and `backbone` pick one of several
    experiments.

    >>> fit("study", "model", ensemble="relu,melu4")  # doctest: +SKIP
    """
    folder = settle_folder(out, empty=True)
    opened = study if isinstance(study, Study) else Study.open(study)
    experiment = opened.experiment(dataset, recipe, backbone)
    stored = experiment.stored
    if experiment.outside:
        raise ValueError(
            f"{opened.folder} holds a model's scores on an outside set. "
            "Give the study that melu run made."
        )
    names = _choose(experiment, ensemble)
    ran = run_checked_plugin(plugin, stored.record.hashes.get("plugin"), "study")
    members = [member_as_in(stored.folder, name, ran) for name in names]
    for member in members:
        if not plugin and (path := plugin_behind(member.own_factory())):
            raise ValueError(
                f"{member.name} comes from {path}. Give that with --plugin, so that "
                "the model holds a copy."
            )
    settings = _with_weights(stored, weights)
    images = _images(stored, data)
    if images.fingerprint != stored.manifest.fingerprint:
        print(
            "These are not the study's images, so its accuracy does not describe "
            "this model."
        )
    unlabelled_folder = str(unlabelled) if unlabelled else None
    material = Material(images, settings, pick_device(device), unlabelled_folder)
    for member in members:
        _check_trainable(member, material)

    with filling(folder) as scratch, releasing_memory():
        if plugin:
            shutil.copyfile(plugin, scratch / "plugin.py")
        save_description(settings.backbone, scratch)
        trained = _train_all(material, members, scratch)
        record = _record(material, trained, ran, scratch)
        record.write(scratch / "model.json")
        card = card_text(record, images, experiment, Path(out).absolute())
        (scratch / CARD).write_text(card, encoding="utf-8")
    who = f"{len(names)} members" if len(names) > 1 else names[0]
    print(f"Model: {folder} ({who}, trained on {len(images):,} images)")
    return folder


def _images(stored: Stored, source: str | Path | None) -> Dataset:
    """Those of the manifest. A set that has changed since is read as by `melu run`."""
    try:
        return read_dataset(stored, source, only=True)
    except FileNotFoundError:
        if source is None:
            raise
    return load_for(source, stored.recipe.replace(groups=stored.groups_option))


def _choose(experiment: Experiment, ensemble: str | list[str] | None) -> list[str]:
    named, status = experiment.ensembles(), experiment.status()
    if not named:
        raise ValueError(f"No member of {experiment!r} finished soundly.")
    if ensemble is None:
        return named[str(headline_ensemble(named))]
    if isinstance(ensemble, str) and ensemble in named:
        return named[ensemble]
    members = [experiment.stored.full_name(name) for name in as_list(ensemble)]
    for member in members or [str(ensemble)]:
        if member not in status:
            raise unknown("ensemble or member", member, [*named, *status])
        if status[member] == "diverged":
            raise ValueError(f"{member} diverged in the study. Leave it out.")
    return list(dict.fromkeys(members))


def _with_weights(stored: Stored, weights: str | Path | None) -> Recipe:
    """The study's recipe. `weights` is where its file of weights has moved to."""
    recipe = stored.recipe.replace(weights=weights or stored.recipe.weights)
    found = weights_hash(recipe).get("weights")
    if found != stored.record.hashes.get("weights") or (weights and not found):
        raise ValueError(
            f"{recipe.weights} are not the weights that the study started from."
        )
    return recipe


def _check_trainable(member: Member, material: Material) -> None:
    if member.name.unlabelled not in ("", material.unlabelled_hash):
        raise ValueError(
            f"{member.name} needs the study's unlabelled images. "
            "Give their folder with --unlabelled."
        )
    member.check_limits(material, len(material.data))


def _train_all(
    material: Material, members: list[Member], folder: Path
) -> dict[str, About]:
    rows, recipe = np.arange(len(material.data)), material.recipe
    networks = any(isinstance(member, NetworkMember) for member in members)
    print(describe_hardware(material.device, recipe.precision if networks else None))
    steps = sum(kind.shared_steps for kind in {type(member) for member in members})
    steps += sum(member.steps(recipe, len(rows)) for member in members)
    progress = Progress("Fitting", steps)
    described = {}
    for member in map(copy, members):  # The copy takes what it learns with it.
        member.fit(material, rows, None, progress.step)
        described[str(member.name)], files = member.save(material)
        for name, arrays in files.items():
            tensors = {key: torch.as_tensor(value) for key, value in arrays.items()}
            content = safetensors.torch.save(separate_tensors(tensors))
            # Not save_file, whose files only their owner can read.
            (folder / f"{name}.safetensors").write_bytes(content)
    progress.close()
    return described


def _record(
    material: Material, members: dict[str, About], plugin: Plugin | None, folder: Path
) -> ModelRecord:
    """A model is handed on, so it names neither its owner's folders nor a patient."""
    data, recipe = material.data, material.recipe
    groups = set() if data.groups is None else set(data.groups.tolist())
    rule = data.grouping and anonymous(data.grouping, groups)
    settings = recipe.model_dump(mode="json")
    settings |= {"plugin": None, "images": None, "groups": rule and rule.option}
    hashes = weights_hash(recipe)
    if is_weights_file(recipe.weights):
        settings["weights"] = Path(recipe.weights).name
    if plugin:
        settings["plugin"], hashes["plugin"] = "plugin.py", plugin.hash
    files = sorted(folder.glob("*.safetensors"))
    return ModelRecord(
        dataset=data.name,
        simulated=data.simulated,
        classes=data.classes,
        settings=settings,
        hashes=hashes,
        scaling=data.scaling,
        traits=traits(data.images, data.files).agg(["min", "max"]).to_dict("list"),
        versions=library_versions() | {"python": PYTHON},
        members=members,
        trained_on=sorted(set(data.files["turned_hash"].str[:DIGITS])),
        likenesses=likenesses(data.files),
        trained_on_lossy=bool(data.files["format"].isin(LOSSY).any()),
        checksums={file.name: file_hash(file) for file in files},
        identities={name: member_named(name).identity(plugin) for name in members},
        grouping=rule,
        trained_on_groups=sorted(set(map(group_hash, groups | as_written(data)))),
    )
