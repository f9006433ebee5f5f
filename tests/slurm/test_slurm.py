import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from support import PLUGIN, TINY_FLAGS, class_folders, melu, wait_until

from melu_lib import Study


def free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        return [str(server.getsockname()[1]) for server in (one, other)]


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("submitit")
    if not shutil.which("slurmctld") or os.geteuid() != 0:
        pytest.skip("needs root and Debian's slurm-wlm")
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip(
            "Slurm listens on the host name's address, which is not loopback here"
        )
    with tempfile.TemporaryDirectory() as folder:  # Short, since it holds Unix sockets.
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        daemons = subprocess.Popen(
            ["bash", Path(__file__).with_name("cluster.sh"), folder, *free_ports()]
        )
        try:
            wait_until(lambda: os.path.exists(f"{folder}/slurmd.pid"), 60)
            wait_until(
                lambda: (
                    "idle"
                    in subprocess.run(["sinfo"], capture_output=True, text=True).stdout
                ),
                90,
            )
            sockets = [
                each
                for child in psutil.Process(daemons.pid).children()
                for each in child.net_connections()
            ]
            assert all(
                each.laddr.ip.startswith("127.")
                for each in sockets
                if each.status == "LISTEN"
            )
            yield
        finally:
            daemons.terminate()
            daemons.wait(60)


def test_jobs_run_on_a_real_slurm_and_a_failed_one_is_named(cluster, tmp_path):
    images, study = class_folders(tmp_path / "cells"), tmp_path / "study"
    variables = ("SLURM_JOB_PARTITION", "LOADED", "SRUN", "SLURM_JOB_NAME")
    report_job = f"\nimport os\nprint(*map(os.getenv, {variables}))"
    (tmp_path / "mine.py").write_text(PLUGIN + report_job)
    members = [
        "--activations",
        "raises,gain",
        "--plugin",
        tmp_path / "mine.py",
        "--only-fold",
        "0",
    ]
    slurm = [
        "--slurm",
        "partition=test time=10 cpus_per_task=1 setup='export LOADED=module'",
    ]
    slurm[1] += (
        " srun_args='--export=ALL,SRUN=step --quiet'"
        " additional_parameters='job-name=extra'"
    )
    done = melu(
        "run", images, "--out", study, "--no-report", *members, *slurm, *TINY_FLAGS
    )
    assert (
        done.returncode == 1
        and "1 of 2 jobs failed" in done.stderr
        and "no such number" in done.stderr
    )
    assert done.stdout.count("Training on") == 1
    assert list(Study.open(study).experiment().scores()) == ["gain"]
    assert [
        "test module step extra" in path.read_text()
        for path in study.glob("executed/*.ipynb")
    ] == [True] * 2
