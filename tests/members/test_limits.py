"""What a member cannot do is refused when planning, with its real cause."""

import errno
import io
import shutil

import pytest
from support import TINY

from melu_lib import Training
from melu_lib.members.pooling import Pooling


@pytest.fixture
def no_pass(monkeypatch):
    monkeypatch.setattr(Pooling, "forward", lambda *_: pytest.fail("The pass began."))


def test_too_many_labels_for_sk_elm(images, study, monkeypatch, no_pass):
    monkeypatch.setattr("melu_lib.members.readout.EXACT_ROWS", 8)
    Training(images, study, activations="readout_melu4", **TINY)
    with pytest.raises(ValueError, match="under 8 labelled images, not 8"):
        Training(images, study, activations="readout_melu4_sk", **TINY)


@pytest.mark.parametrize(
    ("member", "task"),
    [("skelm_raf", "A kernel ELM on 8 rows"), ("readout_melu4", "of 640 features")],
)
def test_too_little_memory(images, study, monkeypatch, no_pass, member, task):
    def refuse(needed, task, advice):
        raise MemoryError(task)

    for module in ("elm.checks", "members.readout"):
        monkeypatch.setattr(f"melu_lib.{module}.check_memory", refuse)
    with pytest.raises(MemoryError, match=task):
        Training(images, study, activations=member, **TINY)


def test_too_small_a_temporary_disk(images, study, monkeypatch, no_pass):
    needed = 16 * 128 * 17 * 2  # images, channels, values and bytes
    usage = shutil.disk_usage(images)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed))
    Training(images, study, activations="readout_relu", **TINY)
    needed -= 1
    with pytest.raises(OSError, match="Set TMPDIR"):
        Training(images, study, activations="readout_relu", **TINY)


class FullDisk(io.BytesIO):
    def write(self, _):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_temporary_disk_that_fills_is_not_taken_for_the_studys(
    images, study, monkeypatch
):
    training = Training(images, study, activations="readout_relu", **TINY)
    monkeypatch.setattr("tempfile.TemporaryFile", FullDisk)
    with pytest.raises(RuntimeError, match=r"No space left on device\. Set TMPDIR"):
        training.run()
