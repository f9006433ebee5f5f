"""Runs hands on this machine's workers and GPUs, and shows how they are doing."""

import os
import queue
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from melu_lib.runs.dealing import Hand
from melu_lib.runs.execution import Executor
from melu_lib.support.progress import Progress
from melu_lib.support.relay import Kind, Relay
from melu_lib.training.hardware import threads_of_each


def execute(
    hand: Hand,
    executor: Executor | None = None,
    environment: Mapping[str, str] | None = None,
) -> str | None:
    """The cause of its failure, or None."""
    parameters = {"job": hand.job.model_dump(mode="json")}
    executor = executor or Executor()
    return executor.execute("train.ipynb", hand.notebook, parameters, environment)


def run_locally(
    hands: Sequence[Hand], workers: int, gpus: Sequence[int]
) -> list[str | None]:
    """The cause of each hand's failure, or None."""
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for worker in range(workers):
        free.put(_environment(worker, workers, gpus))
    executor = Executor()

    def work(hand: Hand) -> str | None:
        environment = free.get()
        try:
            return execute(hand, executor, environment)
        finally:
            free.put(environment)

    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(work, hand) for hand in hands]
            watch(hands, lambda: not wait(futures, timeout=1).not_done)
        finally:
            executor.stop()
    return [future.result() for future in futures]


def _environment(worker: int, workers: int, gpus: Sequence[int]) -> dict[str, str]:
    # The same however few hands are left: another number of threads rounds differently.
    environment = {"OMP_NUM_THREADS": str(threads_of_each(workers))}
    if gpus:
        index = gpus[worker % len(gpus)]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        name = visible.split(",")[index] if visible else str(index)
        environment["CUDA_VISIBLE_DEVICES"] = name
    return environment


def watch(hands: Sequence[Hand], finished: Callable[[], bool]) -> None:
    """Shows the workers' progress, and each of their messages once, until the end."""
    relays = [(Relay(hand.job.relay), hand.steps) for hand in hands if hand.job.relay]
    total = sum(hand.steps for hand in hands)
    progress = Progress("Training", total)
    shown: set[tuple[Kind, str]] = set()
    try:
        ended = False
        while not ended:
            ended = finished()
            for relay, _ in relays:
                for message in relay.receive():
                    if message not in shown:
                        shown.add(message)
                        progress.clear()
                        _pass_on(*message)
            done = sum(relay.share * steps for relay, steps in relays)
            progress.show(total if ended else min(done, 0.99 * total))
    finally:
        progress.close()
        for relay, _ in relays:
            with suppress(OSError):  # Never written, or held open on Windows.
                relay.path.unlink()


def _pass_on(kind: Kind, text: str) -> None:
    if kind == "warning":
        warnings.warn(text, stacklevel=1)
    else:
        print(text, flush=True)
