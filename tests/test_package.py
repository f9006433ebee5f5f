import os
import subprocess
import sys
import zipfile

from support import ROOT, TINY_FLAGS

import melu_lib


def test_every_public_name_exists():
    assert all(callable(getattr(melu_lib, name)) for name in melu_lib.__all__)


def test_the_wheel_carries_its_notebooks_and_data_and_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    shipped = tmp_path / "site/melu_lib/_shipped"
    assert sorted(os.listdir(shipped / "notebooks")) == sorted(p.name for p in ROOT.glob("notebooks/*.ipynb"))
    assert (shipped / "data/study/study.json").exists() and not (shipped / "data/study/executed").exists()
    assert len(list(shipped.glob("data/kather_sample/tiles/*/*.jpg"))) == 400
    command = [sys.executable, "-m", "melu_lib", "run", "--activations", "relu", "--no-report", *TINY_FLAGS]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True)
    executed = next(tmp_path.glob("studies/demo/executed/*.ipynb")).read_text(encoding="utf-8")
    assert "_shipped" in executed and "simulated" in (tmp_path / "studies/demo/summary.csv").read_text()
