import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from support import MELU, TINY, TINY_FLAGS, result_files, wait_until

from melu_lib import Study, Training

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
    pytest.mark.filterwarnings("error:.*damaged"),
]
MEMBERS = "relu,melu4,aplu,elu"


def start(images, study, *more):
    command = [
        *MELU,
        "run",
        images,
        "--out",
        study,
        "--no-report",
        "--activations",
        MEMBERS,
        *TINY_FLAGS,
        *more,
    ]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def alive(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def test_kills_at_random_moments_then_two_runs_at_once_give_the_scores_of_one_clean_run(
    images, study, tmp_path
):
    moments, kept = random.Random(0), {}
    for kernels_too in (True, False):
        process = start(images, study, "--repeats", "4")
        wait_until(lambda: len(result_files(study)) > len(kept))  # noqa: B023
        time.sleep(moments.uniform(0, 0.2))
        kernels = psutil.Process(process.pid).children(recursive=True)
        for victim in [process, *(kernels if kernels_too else [])]:
            victim.kill()
        process.communicate()
        wait_until(lambda: not alive(kernels))  # noqa: B023
        assert (
            kept.items() <= result_files(study).items()
            and Study.open(study).experiments
        )
        kept = result_files(study)
        if kernels_too:
            assert len(kept) < 32

    rivals = [start(images, study, "--repeats", "5") for _ in range(2)]
    errors = [rival.communicate()[1] for rival in rivals]
    assert [rival.returncode for rival in rivals] == [0, 0], errors
    assert kept.items() <= result_files(study).items()
    clean = Training(
        images, tmp_path / "clean", activations=MEMBERS, repeats=5, **TINY
    ).run()
    np.testing.assert_equal(Study.open(study).experiment().scores(), clean.scores())


def test_ctrl_c_leaves_no_kernel(images, study):
    # A test runner in the background may ignore SIGINT, and so would its children.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = start(images, study, "--repeats", "500", "--workers", "2")
    signal.signal(signal.SIGINT, previous)
    wait_until(lambda: result_files(study))
    kernels = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=120)[1]
    assert (
        process.returncode == 130 and "stopped" in errors and "Traceback" not in errors
    )
    assert len(kernels) >= 2 and not alive(kernels) and Study.open(study).experiments
