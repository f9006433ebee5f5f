import copy
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import DEVICES
from torch.nn import functional as F

from melu_lib import Recipe
from melu_lib.members import member_named
from melu_lib.members.material import Material
from melu_lib.training import loop, views
from melu_lib.training.hardware import releasing_memory, seeded
from melu_lib.training.scoring import Viewed, in_batches

CPU = torch.device("cpu")
LABELS = np.arange(31) % 2
IMAGES = (
    torch.rand(31, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    + torch.tensor(LABELS).view(-1, 1, 1, 1)
) / 2


def member(name, recipe, device=CPU):
    with seeded(0, device):
        material = Material(
            SimpleNamespace(classes="ab"), recipe.replace(weights="none"), device
        )
        return member_named(name).build(material, IMAGES)


def probabilities(network, recipe):
    return (
        in_batches(Viewed(network, recipe), IMAGES, recipe).softmax(2).mean(1).numpy()
    )


def trained(network, recipe, count=31, labels=LABELS):
    steps = []
    with seeded(0, CPU):
        losses = loop.train(
            network,
            IMAGES,
            labels,
            np.arange(count),
            2,
            recipe,
            lambda: steps.append(1),
        )
    return losses, len(steps)


def test_two_steps_of_the_paper_protocol_match_sgd_written_out():
    recipe = Recipe(
        preset="paper", backbone="small", size=16, epochs=2, flip=False, zoom=1
    )
    recipe = recipe.replace(learning_rate=0.01, weight_decay=0.1)
    network, _ = member("aplu@4", recipe)
    for name, parameter in network.named_parameters():
        if name.endswith(".slopes"):
            torch.nn.init.normal_(parameter, std=0.3)
    twin, velocity = copy.deepcopy(network).train(), {}
    assert sum(name.endswith(".slopes") for name, _ in twin.named_parameters()) == 4
    for _ in range(2):
        logits = twin(views.network_input(IMAGES[:30], views.PLAIN, 16, CPU))
        penalty = 0.001 * sum(
            p.square().sum()
            for name, p in twin.named_parameters()
            if name.endswith(".slopes")
        )
        twin.zero_grad()
        (F.cross_entropy(logits, torch.tensor(LABELS[:30])) + penalty).backward()
        for name, p in twin.named_parameters():
            velocity[name] = (
                0.9 * velocity.get(name, 0)
                + p.grad
                + 0.1 * p.data * (not name.endswith("bias"))
            )
            p.data -= (
                0.01
                * (
                    20
                    if name.startswith("fc")
                    else 1 / 4
                    if name.endswith(".slopes")
                    else 1
                )
                * velocity[name]
            )
    trained(network, recipe, 30)
    torch.testing.assert_close(
        dict(network.named_parameters()),
        dict(twin.named_parameters()),
        atol=2e-5,
        rtol=0,
    )


def first_step(**fields):
    """How far each parameter moves in one step of plain SGD."""
    recipe = Recipe(
        preset="paper",
        backbone="small",
        size=16,
        epochs=1,
        learning_rate=0.01,
        **fields,
    )
    network, layers = member("melu4", recipe)
    start, sites = (
        copy.deepcopy(network.state_dict()),
        [layer["name"] for layer in layers],
    )
    with seeded(0, CPU):
        loop.train(
            network, IMAGES, LABELS, np.arange(30), 2, recipe, lambda: None, sites
        )
    return {
        name: parameter.detach() - start[name]
        for name, parameter in network.named_parameters()
    }


def test_the_activation_rate_scales_the_activations_step_and_no_other():
    plain, fast = first_step(), first_step(activation_rate=30)
    for name, step in plain.items():
        of_activation = name.startswith(
            tuple(f"features.{index}." for index in (2, 5, 8, 11))
        )
        assert step.any()
        torch.testing.assert_close(fast[name], step * (30 if of_activation else 1))


def test_training_the_activations_alone_freezes_the_convolutions_and_nothing_else():
    still = {
        name
        for name, step in first_step(trainable="activations").items()
        if not step.any()
    }
    assert still == {f"features.{index}.weight" for index in (0, 3, 6, 9)}


def test_decay_goes_by_module_not_by_dimensions():
    recipe = Recipe(preset="demo")
    network, _ = member("melu8", recipe)
    decayed = {
        p
        for group in loop.recipe_groups(network, recipe)
        if group["weight_decay"]
        for p in group["params"]
    }
    names = {name for name, p in network.named_parameters() if p in decayed}
    assert names == {
        "fc.weight",
        *(f"features.{index}.weight" for index in (0, 3, 6, 9)),
    }


@pytest.mark.parametrize(
    ("count", "fields", "steps"),
    [
        (31, {}, 3),
        (4, {}, 3),
        (31, {"batch_size": 5, "max_steps": 8}, 8),
        (31, {"min_steps": 7}, 7),
        (31, {"min_steps": 7, "max_steps": 5}, 5),
    ],
)
def test_a_last_batch_of_one_a_set_under_a_batch_and_the_cap(count, fields, steps):
    recipe = Recipe(preset="demo", size=8, epochs=3, **fields)
    losses, taken = trained(member("relu", recipe)[0], recipe, count)
    assert taken == steps and np.isfinite(losses).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_it_learns(device, precision):
    recipe = Recipe(preset="demo", size=16, epochs=25, precision=precision)
    network, _ = member("melu4", recipe, torch.device(device))
    trained(network, recipe)
    scores = probabilities(network, recipe)
    assert (scores.argmax(1) == LABELS).all() and network.features[
        2
    ].coefficients.abs().max() > 0
    np.testing.assert_allclose(scores.sum(1), 1, atol=1e-5)


def test_class_weights_lift_the_rare_class():
    rare, shares = (np.arange(31) < 4).astype(int), []
    for weighted in (False, True):
        recipe = Recipe(preset="demo", size=8, epochs=8, class_weights=weighted)
        network, _ = member("relu", recipe)
        trained(network, recipe, labels=rare)
        shares.append(probabilities(network, recipe)[:, 1].mean())
    assert shares[1] > shares[0] + 0.05


def test_views_zoom_mirror_and_shift_as_stated():
    ramp = torch.arange(8.0).expand(1, 1, 8, 8)

    def row(zoom, offset):
        return views.render(
            ramp,
            views.View(torch.tensor([[zoom, 1.0]]), torch.tensor([[offset, 0.0]])),
            4,
        )[0, 0, 0]

    torch.testing.assert_close(views.render(ramp, views.PLAIN, 8), ramp)
    assert [row(2, 0).tolist(), row(-2, 0).tolist(), row(2, 1).tolist()] == [
        [2, 3, 4, 5],
        [5, 4, 3, 2],
        [4, 5, 6, 7],
    ]
    drawn = views.random_view(
        4000, Recipe(preset="paper"), torch.Generator().manual_seed(0)
    )
    assert (
        1 <= drawn.zoom.abs().min() < 1.01
        and 1.99 < drawn.zoom.abs().max() <= 2
        and not drawn.offset.any()
    )
    assert (
        abs((drawn.zoom < 0).float().mean() - 0.5) < 0.03
        and abs(drawn.zoom.abs().T.corrcoef()[0, 1]) < 0.05
    )


def test_every_member_repeat_and_fold_has_a_seed_of_its_own():
    seeds = {
        member_named(m).seed(Recipe(seed=s), f)
        for s in (0, 1)
        for m in ("relu", "relu#1", "elu")
        for f in (0, 1, None)
    }
    assert len(seeds) == 18


def test_auto_puts_the_hats_over_each_layers_inputs():
    recipe = Recipe(preset="demo", size=16)
    network, layers = member("melu8@auto", recipe)
    seen = []
    for layer in layers:
        network.get_submodule(layer["name"]).register_forward_pre_hook(
            lambda m, x: seen.append((m, x[0]))
        )
    assert not network.features[1].running_mean.any()
    network.train()(views.network_input(IMAGES, views.PLAIN, 16, CPU))
    for module, x in seen:
        assert 0.95 < (x[x > 0] < 4 * module.max_input).float().mean() < 1


def test_a_stochastic_network_mixes_activations_by_its_repeat():
    drawn = [
        [layer["activation"] for layer in member(name, Recipe(preset="demo"))[1]]
        for name in ("stochastic", "stochastic", "stochastic#1")
    ]
    assert drawn[0] == drawn[1] != drawn[2] and len(set(drawn[0])) > 1


def test_an_error_does_not_hold_tensors_in_its_traceback():
    held = []

    def fails():
        tensor = torch.ones(3)
        held.append(weakref.ref(tensor))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept, releasing_memory():
        fails()
    assert kept.tb is not None and held[0]() is None
