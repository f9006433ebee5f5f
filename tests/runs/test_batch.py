import os
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from support import TINY, TINY_FLAGS, class_folders, melu, result_files

from melu_lib import Recipe, Study, Training, batch, resource, run
from melu_lib.cli import main
from melu_lib.lab import copy_notebooks
from melu_lib.runs import workers
from melu_lib.runs.dealing import Hand
from melu_lib.runs.job import Job
from melu_lib.support.progress import Progress
from melu_lib.support.relay import Relay
from melu_lib.training import inputs


def hand_at(relay):
    job = Job(source="", out=relay.parent, recipe=Recipe(), members={}, relay=relay)
    return Hand(job, relay.with_suffix(".ipynb"), [], 1)


def test_a_worker_keeps_a_pythonpath_that_is_the_working_folder(
    images, study, plugin, tmp_path, monkeypatch
):
    """Or a run from a copy of the library would train with the installed one."""
    copy = tmp_path / "copy"
    copy.mkdir()
    (copy / "only_in_the_copy.py").touch()
    plugin.write_text(f"import only_in_the_copy\n{plugin.read_text()}")
    monkeypatch.setenv("PYTHONPATH", str(copy))
    flags = ["--plugin", plugin, "--activations", "gain", "--only-fold", 0, *TINY_FLAGS]
    done = melu("run", images, "--out", study, "--no-report", *flags, cwd=copy)
    assert done.returncode == 0, done.stderr
    assert len(result_files(study)) == 1


def test_a_sweep_in_awkward_folders_with_a_plugin_and_a_failing_member(
    tmp_path, plugin
):
    images = class_folders(tmp_path / "my {cells} $HOME 'é\"")
    (tmp_path / "random.py").write_text(
        "raise SystemExit('the working folder was imported from')"
    )
    flags = "--out {out} --activations raises,gain --plugin mine.py"
    flags += " --learning-rate 0.01,0.02 --batch-size 4"
    done = melu(
        "run", images.name, "--no-report", *TINY_FLAGS, *flags.split(), cwd=tmp_path
    )
    assert (
        done.returncode == 1
        and "2 of 2 jobs failed" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert "raises: ArithmeticError: no such number" in done.stderr
    notebooks = list((tmp_path / "{out}/executed").glob("*.ipynb"))
    assert len(notebooks) == 2 and all(
        str(notebook) in done.stderr for notebook in notebooks
    )
    rates = {
        e.settings["learning_rate"]: list(e.scores())
        for e in Study.open(tmp_path / "{out}").experiments
    }
    assert rates == {0.01: ["gain"], 0.02: ["gain"]}
    summary = pd.read_csv(tmp_path / "{out}/summary.csv")
    assert summary["method"].tolist() == ["gain", "all"] * 2 and set(
        summary["dataset"]
    ) == {images.name}


def test_a_dead_kernel_fails_its_job_alone(images, study, plugin):
    # Planning calls the activation too, in this process.
    dies = f"if os.getpid() != {os.getpid()}: os._exit(9)\n        raise Arithmetic"
    source = plugin.read_text().replace("raise Arithmetic", dies)
    plugin.write_text(f"import os{source}")
    with pytest.raises(
        RuntimeError, match=r"(?s)1 of 2 jobs failed.*\.ipynb.*Kernel died"
    ):
        run(
            images,
            study,
            activations="raises,relu",
            plugin=plugin,
            workers=2,
            only_fold=0,
            report=False,
            **TINY,
        )
    assert list(Study.open(study).experiment().scores()) == ["relu"]


def test_plain_papermill_with_strings_and_a_misspelt_name(images, study, tmp_path):
    def papermill(**parameters):
        words = [
            word
            for name, value in parameters.items()
            for word in ("-p", name, str(value))
        ]
        command = [
            sys.executable,
            "-m",
            "papermill",
            resource("notebooks/train.ipynb"),
            tmp_path / "out.ipynb",
        ]
        return subprocess.run([*command, *words], capture_output=True, text=True)

    given = TINY | {
        "dataset": images,
        "out": study,
        "activations": "[relu, melu4]",
        "flip": "false",
    }
    assert (
        "Did you mean 'epochs'" in papermill(**given, epoch=1).stderr
        and not study.exists()
    )
    assert papermill(**given).returncode == 0
    experiment = Study.open(study).experiment()
    assert (
        list(experiment.scores()) == ["relu", "melu4@1"]
        and experiment.settings["flip"] is False
    )
    executed = (tmp_path / "out.ipynb").read_text(encoding="utf-8")
    assert (
        "widget" not in executed
        and "image/png" in executed
        and (study / "report.html").exists()
    )


def test_a_dry_run_lists_the_work_and_writes_nothing(images, study, capsys):
    arguments = [
        "run",
        str(images),
        "--out",
        str(study),
        "--activations",
        "relu,elu",
        "--dry-run",
        *TINY_FLAGS,
    ]
    assert main(arguments) == 0 and not study.exists()
    Training(images, study, activations="relu", only_fold=0, **TINY).run()
    assert main([*arguments, "--backbone", "small,resnet18"]) == 0
    printed = capsys.readouterr().out
    assert (
        "small: 3 to train, 1 done" in printed
        and "resnet18: 4 to train, 0 done" in printed
    )
    assert len(result_files(study)) == 1


def dealt_jobs(monkeypatch, *arguments, **options):
    jobs = []
    monkeypatch.setattr(
        batch, "run_locally", lambda hands, *_: [jobs.append(h.job) for h in hands]
    )
    with pytest.raises(RuntimeError, match="without its results"):
        run(*arguments, **TINY | options)
    return jobs


def test_a_sweep_decodes_once_and_deals_folds_evenly(images, study, monkeypatch):
    loads, load = [], inputs.load_for
    monkeypatch.setattr(
        inputs, "load_for", lambda *given: loads.append(given) or load(*given)
    )
    options = {"activations": "relu,elm_raf", "workers": 2, "folds": 3}
    jobs = dealt_jobs(monkeypatch, images, study, batch_size="4,5", **options)
    assert len(loads) == 1
    assert [job.members for job in jobs] == 2 * [
        {"elm_raf": [0, 1, 2], "relu": [1]},
        {"relu": [0, 2]},
    ]


def test_any_number_can_be_swept_and_changes_what_is_read(images, study, monkeypatch):
    options = {"activation_rate": "1,30", "crop": [0, 8], "activations": "prelu"}
    jobs = dealt_jobs(monkeypatch, images, study, **options)
    swept = [(job.recipe.activation_rate, job.recipe.crop) for job in jobs]
    assert sorted(swept) == [(1, 0), (1, 8), (30, 0), (30, 8)]
    assert len(list(study.glob("datasets/cells/*/recipe.json"))) == 4


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epochs": "1,x"}, "epochs = 'x'"),
        ({"epochs": range(1, 41), "seed": range(40)}, "1,600 recipes"),
        ({"repeats": 10**8}, "at most 1000"),
    ],
)
def test_a_bad_sweep_stores_nothing(images, study, settings, cause):
    with pytest.raises(ValueError, match=cause):
        run(images, study, **TINY | settings)
    assert not study.exists()


def test_a_worker_trains_only_its_job_and_relays_what_it_says(images, study, tmp_path):
    job = Job(
        source=str(images),
        out=study,
        recipe=Recipe(**TINY),
        members={"relu": [1], "elu": [0]},
        relay=tmp_path / "relay",
    )
    Training.from_notebook({"job": job.model_dump(mode="json")}).run()
    found = sorted("/".join(path.parts[-2:]) for path in result_files(study))
    assert found == ["elu/repeat0-fold0.npz", "relu/repeat0-fold1.npz"]
    ((kind, text),) = Relay(job.relay).receive()
    assert kind == "line" and text.startswith("Training on")


def test_each_message_of_the_workers_is_passed_on_once(tmp_path, capsys):
    hands = [hand_at(tmp_path / name) for name in "ab"]
    for hand in hands:
        Relay(hand.job.relay).send("line", "Warning signs\nare text")
        Relay(hand.job.relay).send("warning", "no fused code")
    with pytest.warns(UserWarning) as caught:
        workers.watch(hands, lambda: True)
    assert [str(each.message) for each in caught] == ["no fused code"]
    assert capsys.readouterr().out == "Warning signs\nare text\n"
    assert not list(tmp_path.iterdir())


def test_a_run_prints_the_experiments_that_it_was_asked_for(images, study, capsys):
    settings = TINY | {"activations": "relu", "only_fold": 0}
    first, second = (
        Training(images, study, **settings | {"seed": seed}).run() for seed in (0, 1)
    )
    capsys.readouterr()
    run(images, study, **settings | {"seed": 1}, report=False)
    printed = capsys.readouterr().out
    assert (
        repr(second) in printed
        and first.recipe not in printed
        and "in summary.csv: 1" in printed
    )
    assert set(pd.read_csv(study / "summary.csv").recipe) == {
        first.recipe,
        second.recipe,
    }


def test_a_report_is_written_again_only_when_results_change(images, study):
    def report_after(members):
        Training(images, study, activations=members, only_fold=0, **TINY).run()
        run(images, study, activations=members, only_fold=0, **TINY)
        report = study / "report.html"
        return report.stat().st_mtime_ns, report.read_text(encoding="utf-8")

    first = report_after("relu")
    assert report_after("relu") == first and "swish" not in first[1]
    assert "swish" in report_after("swish")[1]


@pytest.mark.parametrize(
    "words", [["--debug", "run", "absent.csv"], ["run", "absent.csv", "--debug"]]
)
def test_debug_lets_the_traceback_through(words):
    assert main(["run", "absent.csv"]) == 1
    with pytest.raises(FileNotFoundError):
        main(words)


def test_a_broken_second_source_stops_the_run_before_any_training(
    images, study, tmp_path
):
    (class_folders(tmp_path / "second") / "dark/0.png").write_bytes(b"")
    done = melu("run", images, tmp_path / "second", "--out", study, *TINY_FLAGS)
    assert (
        done.returncode == 1 and "dark/0.png" in done.stderr and not result_files(study)
    )


def test_workers_take_turns_on_the_visible_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(
        workers, "execute", lambda job, executor, slot: slot["CUDA_VISIBLE_DEVICES"]
    )
    jobs = [hand_at(tmp_path / name) for name in "ab"]
    assert sorted(workers.run_locally(jobs, workers=2, gpus=[0, 1])) == ["3", "5"]


def test_a_log_gets_a_few_lines_with_the_time_left(capsys, monkeypatch):
    clock = iter(range(10, 10**6, 2))
    monkeypatch.setattr(
        "melu_lib.support.progress.time",
        type("Clock", (), {"monotonic": clock.__next__}),
    )
    progress = Progress("Training", 1000)
    for _ in range(1000):
        progress.step()
    lines = capsys.readouterr().err.splitlines()
    assert (
        len(lines) <= 12
        and lines[0] == "Training:   2%, 00:40 so far, 32:40 left"
        and "100%" in lines[-1]
    )


def test_lab_copies_the_notebooks_and_keeps_a_users_edits(tmp_path):
    (tmp_path / "train.ipynb").write_text("edited")
    copy_notebooks(tmp_path)
    assert (tmp_path / "train.ipynb").read_text() == "edited"
    assert not any(
        cell.get("outputs")
        for cell in nbformat.read(tmp_path / "report.ipynb", 4).cells
    )
