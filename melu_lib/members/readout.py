"""A member that reads every layer of the frozen backbone through MeLU's functions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from melu_lib.elm.selection import Labels, sample_rows
from melu_lib.elm.solver import Centres, Grid, fit_elm
from melu_lib.members.evidence import exact_evidence
from melu_lib.members.features import Features, chunks, fit_features
from melu_lib.members.head import READOUT_GAMMA, Readout
from melu_lib.members.material import Material
from melu_lib.members.names import Name
from melu_lib.members.pooling import Pooled, Pooling, check_temporary_disk
from melu_lib.members.protocol import About, Member, Result, Saved, Tensors
from melu_lib.support.memory import check_memory
from melu_lib.training.hardware import seeded

# Past EXACT_ROWS, Nystroem's method keeps time linear and memory bounded, with a kernel
# on LANDMARKS of the rows.
EXACT_ROWS, LANDMARKS = 5000, 2500

_CS = (100.0, 10.0, 30.0, 300.0, 1000.0)
_GRID = Grid(gammas=(READOUT_GAMMA,), Cs=_CS, graph_Cs=_CS, relative=False)
_NAME = re.compile(r"readout_(?:(relu)|prelu|melu([2-9]|1[0-6]))(_linear)?(_sk)?")
_POOLING = "backbone-pooled"
_MAPPED_CLASSES, _MAPPED_ERRORS = 4, 2  # on each fold, for the report


@dataclass(frozen=True)
class Design:
    k: int  # MeLU's: 1 is PReLU, and 0 ReLU alone
    kernel: str = "raf"
    semi_supervised: bool = False
    balanced: bool = False
    layers: Sequence[int] | None = None


class ReadoutMember(Member):
    prefixes = ("readout_relu", "readout_prelu", "readout_melu")
    has_seeds = False
    shares_pass = True
    shared_steps = 20

    def __init__(self, name: Name) -> None:
        if not (match := _NAME.fullmatch(name.stem)):
            raise ValueError(
                f"Unknown member {name.stem!r}. A read-out is readout_relu, "
                "readout_prelu or readout_melu2 to readout_melu16, and may end in "
                "_linear, _sk or _linear_sk."
            )
        super().__init__(name)
        relu_alone, k, linear, semi_supervised = match.groups()
        self.takes_unlabelled = bool(semi_supervised)
        self._design = Design(
            k=0 if relu_alone else int(k or 1),
            kernel="linear" if linear else "raf",
            semi_supervised=self.takes_unlabelled,
        )

    def check_limits(self, material: Material, images: int) -> None:
        unlabelled = 0
        if material.unlabelled_folder:
            unlabelled = len(material.unlabelled.images)
        channels = material.once(_pooled_channels)
        own_unlabelled = unlabelled if self.name.unlabelled else 0
        _check_size(self._design, channels, images, own_unlabelled)
        check_temporary_disk(len(material.data) + unlabelled, channels)

    def fit(
        self,
        material: Material,
        rows: np.ndarray,
        fold: int | None,
        on_step: Callable[[], None],
    ) -> None:
        self._fold = fold or 0
        data, pooled = material.data, material.once(pooled_images, on_step)
        unlabelled = np.arange(len(data), len(pooled)) if self.name.unlabelled else None
        self._readout = fit_readout(
            replace(self._design, balanced=material.recipe.class_weights),
            pooled,
            rows,
            data.labels[rows],
            len(data.classes),
            material.held_out_together(rows),
            unlabelled,
            self.seed(material.recipe, fold),
        )
        on_step()

    def score(self, material: Material, rows: np.ndarray) -> Result:
        scores = self._readout.probabilities(material.once(pooled_images), rows)
        diverged = not np.isfinite(scores).all()
        about = About(readout=self._readout.settings, diverged=diverged)
        arrays = {"scores": scores, "scores_plain": scores}
        if self._design.kernel == "linear" and not diverged:
            arrays |= self._example_maps(material, rows, scores)
        return Result(about, arrays)

    def save(self, material: Material) -> tuple[About, dict[str, Tensors]]:
        state = self._readout.state_dict()
        if self._design.kernel == "raf":  # Its centres are nearly all of the file.
            state["centres"] = state["centres"].half()
        files: dict[str, Tensors] = {
            str(self.name): state,
            _POOLING: material.once(pooling_of).state_dict(),
        }
        return About(readout=self._readout.settings), files

    def load(self, about: About, saved: Saved) -> nn.Sequential:
        if _POOLING not in saved.shared:
            saved.shared[_POOLING] = Pooling(saved.recipe, None)
            saved.shared[_POOLING].load_state_dict(saved.read(_POOLING))
        readout = Readout(about["readout"], saved.read(str(self.name)))
        return nn.Sequential(saved.shared[_POOLING], readout)

    def _example_maps(
        self, material: Material, rows: np.ndarray, scores: np.ndarray
    ) -> dict[str, np.ndarray]:
        """For a few of `rows`, the evidence for the class named, less the average's."""
        shown = _examples(scores, material.data.labels[rows], self._fold)
        member = nn.Sequential(material.once(pooling_of), self._readout)
        maps = exact_evidence(member, material.images[rows[shown]])
        assert maps is not None
        named = maps[np.arange(len(shown)), scores[shown].argmax(1)]
        average = maps[:, self._readout.columns.any(0)].mean(1)
        evidence = (named - average).half().numpy()
        return {"evidence_rows": rows[shown], "evidence": evidence}


def fit_readout(
    design: Design,
    pooled: Pooled,
    rows: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    groups: np.ndarray,
    unlabelled: np.ndarray | None = None,
    seed: int = 0,
) -> Readout:
    """Everything in it comes from `rows` and `unlabelled`, which index `pooled`.

    `labels` and `groups` have an entry for each of `rows`.
    """
    unlabelled = np.empty(0, int) if unlabelled is None else unlabelled
    _check_size(design, sum(pooled.widths), len(rows), len(unlabelled))
    random = np.random.default_rng(seed)
    classes, codes = np.unique(labels, return_inverse=True)

    kept = np.arange(len(rows))
    if len(rows) > EXACT_ROWS:
        kept = sample_rows(codes, len(rows), random, LANDMARKS)
    unlabelled = random.permutation(unlabelled)[: EXACT_ROWS - len(kept)]
    features, centres = _place_centres(design, pooled, rows, kept, unlabelled)
    chosen, coef = fit_elm(
        centres,
        Labels(codes, groups, design.balanced),
        _GRID,
        design.semi_supervised,
        random,
    )

    settings = {
        "kernel": design.kernel,
        "C": chosen.C,
        "temperature": chosen.temperature,
        "centres": len(coef),
        "exact": len(kept) == len(rows),
        "unlabelled_rows": len(unlabelled),
    }
    if chosen.strength:
        settings["strength"] = chosen.strength
    state = features.state_dict() | _head_state(centres, coef)
    return Readout(settings, state | {"columns": torch.eye(n_classes)[classes]})


def pooling_of(material: Material) -> Pooling:
    with seeded(material.recipe.seed, material.device):
        return Pooling(material.recipe, material.weights).to(material.device).lay_grid()


def pooled_images(material: Material, on_step: Callable[[], None]) -> Pooled:
    """The labelled images, and after them any unlabelled ones."""
    sets = [material.images]
    if material.unlabelled_folder:
        sets.append(material.unlabelled.images)
    taken = 0

    def on_share(share: float) -> None:
        nonlocal taken
        while taken < int(share * ReadoutMember.shared_steps):
            taken += 1
            on_step()

    with seeded(material.recipe.seed, material.device):
        return Pooled(material.once(pooling_of), sets, on_share)


def _examples(scores: np.ndarray, labels: np.ndarray, fold: int) -> np.ndarray:
    """The surest right answer of a few classes, and the surest errors."""
    order = np.argsort(-scores.max(1), kind="stable")
    is_right = scores[order].argmax(1) == labels[order]
    right, errors = order[is_right], order[~is_right]
    best = right[np.unique(labels[right], return_index=True)[1]]
    best = np.roll(best, -fold * _MAPPED_CLASSES)  # The folds take the classes in turn.
    return np.append(best[:_MAPPED_CLASSES], errors[:_MAPPED_ERRORS])


def _pooled_channels(material: Material) -> int:
    """With random weights, so that planning downloads nothing."""
    return sum(Pooling(material.recipe, None).widths)


def _check_size(design: Design, channels: int, labelled: int, unlabelled: int) -> None:
    if design.semi_supervised and labelled >= EXACT_ROWS:
        raise ValueError(
            f"SK-ELM is for few labels: its read-out takes under {EXACT_ROWS:,} "
            f"labelled images, not {labelled:,}. Leave the _sk off its name."
        )
    kept = labelled if labelled <= EXACT_ROWS else LANDMARKS
    centres, width = min(kept + unlabelled, EXACT_ROWS), channels * (design.k + 1)
    check_memory(
        centres * (6 * width + 24 * centres),
        f"A read-out of {width:,} features",
        "Use fewer hats, as readout_melu4 and readout_prelu do.",
    )


def _place_centres(
    design: Design,
    pooled: Pooled,
    rows: np.ndarray,
    kept: np.ndarray,
    unlabelled: np.ndarray,
) -> tuple[Features, Centres]:
    """The features that suit `rows[kept]` and `unlabelled`, which are the centres."""
    centre_rows = np.append(rows[kept], unlabelled)
    features, centres = fit_features(pooled, centre_rows, design.k, design.layers)
    by_angle = design.kernel == "raf"
    if by_angle:
        F.normalize(centres, out=centres)

    def similarities(x: Tensor) -> np.ndarray:
        # NumPy computes half of a matrix's product with itself, and torch all of it.
        products = (x.numpy() @ centres.numpy().T).astype(np.float64)
        return products - 1 if by_angle else products

    def compare(others: np.ndarray) -> np.ndarray:
        x = torch.cat([features(pooled[part]) for part in chunks(rows[others])])
        return similarities(F.normalize(x) if by_angle else x)

    among = similarities(centres)
    return features, Centres(design.kernel, centres.numpy(), among, kept, compare)


def _head_state(centres: Centres, coef: np.ndarray) -> dict[str, Tensor]:
    rows, weights = torch.from_numpy(centres.features), torch.from_numpy(coef)
    if centres.kernel != "linear":
        return {"centres": rows, "coef": weights, "bias": weights.sum(0)}
    # A linear kernel lets each class add up its centres, so no image's features remain.
    return {
        "centres": READOUT_GAMMA * weights.float().T @ rows,
        "coef": torch.eye(coef.shape[1]),
        "bias": weights.sum(0),
    }
