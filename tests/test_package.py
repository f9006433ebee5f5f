import doctest
import inspect
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import import_module

import pytest
from packaging.requirements import Requirement
from support import ROOT, TINY_FLAGS

import melu_lib


def test_type_checkers_see_the_names_that_load_on_first_use():
    imports = re.findall(
        r"    from melu_lib\.(\S+) import (\w+) as",
        (ROOT / "melu_lib/__init__.py").read_text(),
    )
    assert {name: home for home, name in imports} == melu_lib._HOMES


def test_installing_on_colab_replaces_none_of_its_packages():
    listed = ROOT.parent / "shared/colab.txt"
    if not listed.exists():
        pytest.skip("Colab's versions are not in ../shared")
    colab = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", listed.read_text()))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [Requirement(line) for line in project["dependencies"]]
    there = [need for need in needs if need.name in colab]
    assert len(there) > 20
    assert [need for need in there if colab[need.name] not in need.specifier] == []


@pytest.mark.parametrize("package", ["", ".analysis", ".elm", ".plots", ".widgets"])
def test_each_public_name_has_an_example_that_runs(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, runner = (
        import_module(f"melu_lib{package}"),
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS),
    )
    public = {
        name: getattr(each, name)
        for each in (melu_lib, module)
        for name in each.__all__
    }
    for name in module.__all__:
        assert ">>>" in (public[name].__doc__ or ""), f"{name} has no example"
        scope = public | vars(inspect.getmodule(public[name]))
        for example in doctest.DocTestFinder().find(public[name], name, globs=scope):
            runner.run(example)
    assert not runner.failures


def test_the_wheel_carries_its_notebooks_and_data_and_runs_outside_the_checkout(
    tmp_path,
):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    shipped = tmp_path / "site/melu_lib/_shipped"
    assert sorted(os.listdir(shipped / "notebooks")) == sorted(
        p.name for p in ROOT.glob("notebooks/*.ipynb")
    )
    assert set(os.listdir(shipped / "data")) == set(os.listdir(ROOT / "data"))
    assert (shipped / "data/study/study.json").exists() and not (
        shipped / "data/study/executed"
    ).exists()
    assert len(list(shipped.glob("data/kather_sample/tiles/*/*.jpg"))) == 400
    command = [
        sys.executable,
        "-m",
        "melu_lib",
        "run",
        "--activations",
        "relu",
        "--no-report",
        *TINY_FLAGS,
    ]
    subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )
    executed = next(tmp_path.glob("studies/demo/executed/*.ipynb")).read_text(
        encoding="utf-8"
    )
    assert (
        "_shipped" in executed
        and "simulated" in (tmp_path / "studies/demo/summary.csv").read_text()
    )
