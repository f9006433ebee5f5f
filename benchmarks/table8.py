"""The paper's Table 8 for this library: what a learnable activation costs beside ReLU.

Prints Markdown tables. Every ratio is the median, over interleaved rounds, of a
contender's time divided by ReLU's in the same round, so that a machine whose speed
drifts still gives fair figures.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import accumulate, product
from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn

from melu_lib.activations import MeLU, activation_path, formulas, make_activation
from melu_lib.networks.replace import replace_activations

Job = Callable[[], object]
Options = argparse.Namespace
ATTEMPTS = 3
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
LAYOUTS = {"channels-last": torch.channels_last, "contiguous": torch.contiguous_format}
# (channels, height): how many of ResNet50's 49 activations see that shape at 224 pixels
RESNET50_SHAPES = {
    (64, 112): 1,
    (64, 56): 6,
    (256, 56): 3,
    (128, 56): 1,
    (128, 28): 7,
    (512, 28): 4,
    (256, 28): 1,
    (256, 14): 11,
    (1024, 14): 6,
    (512, 14): 1,
    (512, 7): 5,
    (2048, 7): 3,
}


def queued_seconds() -> float:
    """How long this process's threads have waited for a core. Only Linux tells."""
    threads = Path("/proc/self/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[1]) for path in threads) / 1e9


def seconds_for(job: Job, device: str, attempts: int) -> float:
    """Times a job, and again if another process took a core from it."""
    for _ in range(attempts):
        queued, start = queued_seconds(), time.perf_counter()
        job()
        torch.get_device_module(device).synchronize()
        seconds = time.perf_counter() - start
        if queued_seconds() - queued < 0.05 * seconds:
            return seconds
    if attempts > 1:
        print(
            "disturbed: the machine is too busy for the next row to be trusted",
            file=sys.stderr,
        )
    return seconds


def cpu_seconds_for(job: Job, device: str, attempts: int) -> float:
    """Leaves out any wait for a core. It is the time taken only on one thread."""
    start = time.process_time()
    job()
    return time.process_time() - start


def race(
    jobs: list[Job],
    rounds: int,
    device: str,
    timer: Callable[[Job, str, int], float] = seconds_for,
) -> tuple[float, list[float]]:
    """The first job's seconds, and each other's ratio to it, after a warm-up."""
    times: list[list[float]] = [[] for _ in jobs]
    for turn in range(rounds + 1):
        for i in range(len(jobs)):
            # Rotated, so that no job always inherits the same neighbour's cache.
            index = (i + turn) % len(jobs)
            times[index].append(timer(jobs[index], device, ATTEMPTS if turn else 1))
    base, *others = (seconds[1:] for seconds in times)
    ratios = [
        statistics.median(t / b for t, b in zip(other, base, strict=True))
        for other in others
    ]
    return statistics.median(base), ratios


def batch(shape: tuple[int, ...], dtype: str, layout: str, device: str) -> Tensor:
    one = torch.randn(1, *shape[1:], dtype=DTYPES[dtype], device=device)
    return one.expand(shape).contiguous(memory_format=LAYOUTS[layout])


def there_and_back(layer: nn.Module, x: Tensor, g: Tensor) -> None:
    torch.autograd.grad(layer(x), [x, *layer.parameters()], g, allow_unused=True)


def layers(options: Options) -> Iterator[list[str]]:
    """One layer, forward and backward, at ResNet50's shapes, over F.relu"""
    yield ["dtype", "layout", "shape", "ReLU, ms", *options.activations]
    for dtype, layout in product(options.dtypes, options.layouts):
        totals = torch.zeros(len(options.activations) + 1)
        for (channels, size), count in RESNET50_SHAPES.items():
            x = batch(
                (options.batch, channels, size, size), dtype, layout, options.device
            )
            g = x.clone()
            rivals = [
                make_activation(name, channels)
                for name in ["relu", *options.activations]
            ]
            jobs = [
                partial(there_and_back, r.to(options.device), x.requires_grad_(), g)
                for r in rivals
            ]
            seconds, ratios = race(jobs, 3 * options.rounds, options.device)
            totals += count * seconds * torch.tensor([1, *ratios])
            yield [
                dtype,
                layout,
                f"{channels} x {size} x {size}",
                *figures(1e3 * seconds, *ratios),
            ]
        yield [
            dtype,
            layout,
            "all 49 layers",
            *figures(1e3 * totals[0], *totals[1:] / totals[0]),
        ]


class PlainMeLU(MeLU):
    def forward(self, x: Tensor) -> Tensor:
        return formulas.melu(x, self.slope, self.coefficients, self.max_input)


def rivals(options: Options) -> Iterator[list[str]]:
    """Other ways to get a learnable activation: 512 x 28 x 28, fp32, channels-last"""
    yield [
        "layer",
        "forward and backward, over ReLU",
        "kept for backward, over the input",
    ]
    contenders: dict[str, nn.Module] = {
        "ReLU": nn.ReLU(),
        "MeLU k=8, fused": MeLU(512),
        "PReLU, fused": make_activation("prelu", 512),
        "nn.PReLU": nn.PReLU(512),
        "MeLU k=8, plain formula": PlainMeLU(512),
        "MeLU k=8, torch.compile of the formula": nn.Sequential(PlainMeLU(512)),
    }
    contenders["MeLU k=8, torch.compile of the formula"].compile()
    if find_spec("torch_activation"):
        from torch_activation import MeLU as SharedMeLU

        contenders["MeLU k=8, torch-activation"] = SharedMeLU(k=8)
    else:
        print(
            "torch-activation is left out: it is in the extra [benchmark]",
            file=sys.stderr,
        )
    x = batch((options.batch, 512, 28, 28), "fp32", "channels-last", options.device)
    g = x.clone()
    jobs = [
        partial(there_and_back, c.to(options.device), x.requires_grad_(), g)
        for c in contenders.values()
    ]
    ratios = [1, *race(jobs, options.rounds, options.device)[1]]
    for (name, layer), ratio in zip(contenders.items(), ratios, strict=True):
        yield [name, *figures(ratio, kept_bytes(layer, x) / x.nbytes)]


def kept_bytes(layer: nn.Module, x: Tensor) -> int:
    kept: list[Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.detach()), lambda _: x
    ):
        layer(x)
    storages = [tensor.untyped_storage() for tensor in kept]
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


class Network:
    """A torchvision model, or its copy with another activation, on a random batch."""

    def __init__(self, stock: nn.Module, activation: str, options: Options) -> None:
        self.model = stock
        if activation != "relu":
            where = "features" if isinstance(stock, torchvision.models.VGG) else None
            self.model = replace_activations(stock, activation, where=where)
            weights = dict(stock.named_parameters())
            # One copy of VGG16's 500 MB is enough.
            for name, parameter in self.model.named_parameters():
                parameter.data = weights.get(name, parameter).data
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1e-6, fused=True)
        self.device = options.device
        shape = (options.batch, 3, options.size, options.size)
        self.images = batch(shape, "fp32", "channels-last", self.device)
        self.labels = torch.randint(10, shape[:1], device=self.device)

    def logits(self, dtype: str) -> Tensor:
        with torch.autocast(self.device, DTYPES[dtype], enabled=dtype != "fp32"):
            return self.model(self.images).float()

    def training(self, dtype: str) -> None:
        self.model.train()
        nn.functional.cross_entropy(self.logits(dtype), self.labels).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()

    @torch.inference_mode()
    def inference(self, dtype: str) -> None:
        self.model.eval()
        self.logits(dtype)


def network_jobs(options: Options) -> Iterator[tuple[list[str], list[Job]]]:
    for backbone in options.backbones:
        stock = torchvision.models.get_model(backbone, num_classes=10)
        stock.to(options.device, memory_format=torch.channels_last)
        contenders = [
            Network(stock, name, options) for name in ["relu", *options.activations]
        ]
        for mode, dtype in product(options.modes, options.dtypes):
            yield (
                [backbone, mode, dtype],
                [partial(getattr(c, mode), dtype) for c in contenders],
            )


def networks(options: Options) -> Iterator[list[str]]:
    """One step of a network, channels-last, over the stock one's with in-place ReLU"""
    yield ["network", "step", "dtype", "ReLU, s", *options.activations]
    for labels, jobs in network_jobs(options):
        seconds, ratios = race(jobs, options.rounds, options.device)
        yield [*labels, *figures(seconds, *ratios)]


def memory(options: Options) -> Iterator[list[str]]:
    """Peak of the tensors that a step allocates, in MiB; the weights come on top"""
    yield ["network", "step", "dtype", "ReLU", *options.activations]
    for labels, jobs in network_jobs(options):
        yield [
            *labels,
            *(f"{peak_bytes(job, options.device) / 2**20:.0f}" for job in jobs),
        ]


def peak_bytes(job: Job, device: str) -> int:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        job()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (
        e.nbytes()
        for e in events
        if e.name() == "[memory]" and e.device_type().name.lower() == device
    )
    return max(accumulate(changes))


FIRST_STEP = """
import sys, time, torch
name, device = sys.argv[1:]
x = torch.randn(2, 64, 8, 8, device=device).to(memory_format=torch.channels_last)
x.requires_grad_()
x.relu().sum().backward()
start = time.perf_counter()
from melu_lib.activations import make_activation
make_activation(name, 64).to(device)(x).sum().backward()
print(time.perf_counter() - start)
"""


def startup(options: Options) -> Iterator[list[str]]:
    """Seconds for import, compilation and a first pass in a new process"""
    yield options.activations
    commands = (
        [sys.executable, "-c", FIRST_STEP, name, options.device]
        for name in options.activations
    )
    yield figures(*(float(subprocess.check_output(command)) for command in commands))


def figures(*values: float | Tensor) -> list[str]:
    return [f"{value:.2f}" for value in values]


def show(rows: Iterable[list[str]]) -> None:
    for i, row in enumerate(rows):
        print("|", " | ".join(row), "|", flush=True)
        if i == 0:
            print("|" + "---|" * len(row))


def describe_machine(options: Options) -> str:
    machine = (
        torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    )
    malloc = " ".join(
        f"{key}={value}"
        for key, value in os.environ.items()
        if key.startswith("MALLOC_")
    )
    return (
        f"{machine}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"path {activation_path(options.device)}, batch {options.batch}, "
        f"{malloc or 'default malloc'}"
    )


def main() -> None:
    tables = {
        table.__name__: table for table in (layers, rivals, networks, memory, startup)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = partial(parser.add_argument, help=" ")
    add("--tables", nargs="+", choices=tables, default=list(tables))
    add("--activations", nargs="+", default=["melu4", "melu8", "srelu", "aplu"])
    add(
        "--backbones",
        nargs="+",
        choices=["resnet18", "resnet50", "vgg16"],
        default=["resnet50", "vgg16"],
    )
    add(
        "--modes",
        nargs="+",
        choices=["training", "inference"],
        default=["training", "inference"],
    )
    add("--dtypes", nargs="+", choices=DTYPES, default=["fp32", "bf16"])
    add("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--batch", type=int, default=30)
    add("--size", type=int, default=224)
    add("--rounds", type=int, default=5)
    options = parser.parse_args()

    torch.manual_seed(0)
    print(describe_machine(options))
    for name in options.tables:
        print(f"\n{tables[name].__doc__}\n")
        show(tables[name](options))


if __name__ == "__main__":
    main()
