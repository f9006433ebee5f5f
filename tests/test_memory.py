import numpy as np
import pytest
from support import class_folders

from melu_lib import load_dataset
from melu_lib.elm import KernelELMClassifier
from melu_lib.support import memory

MIB = 2**20


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    """Writes the files of a made-up kernel."""
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)

    def write(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / folder / name.replace("_", ".", 1)).write_text(f"{content}\n")

    return write


def test_a_limit_above_the_own_group_counts_and_cached_files_give_way(system):
    system("", membership="0::/job/step")
    system("job/step", memory_max="max", memory_current=MIB, memory_stat="anon 1")
    assert memory.free_memory() > 100 * MIB
    system(
        "job",
        memory_max=50 * MIB,
        memory_current=45 * MIB,
        memory_stat=f"anon 1\ninactive_file {20 * MIB}",
    )
    assert memory.free_memory() == 25 * MIB


def test_a_container_under_cgroup_v1_sees_its_limit_at_the_root(system):
    system("", membership="5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc")
    stat = f"active_file 0\ntotal_active_file {MIB}"
    system(
        "memory",
        memory_limit_in_bytes=9 * MIB,
        memory_usage_in_bytes=3 * MIB,
        memory_stat=stat,
    )
    assert memory.free_memory() == 7 * MIB


@pytest.mark.parametrize(
    "job", [{"MEM_PER_NODE": "2"}, {"MEM_PER_CPU": "1", "CPUS_ON_NODE": "2"}]
)
def test_a_slurm_jobs_limit_stops_images_and_elms_alike(tmp_path, monkeypatch, job):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(MemoryError, match=r"Keeping 16 images.*0\.0 GiB is free"):
        load_dataset(class_folders(tmp_path / "images"))
    with pytest.raises(MemoryError, match=r"kernel ELM.*0\.0 GiB is free"):
        KernelELMClassifier().fit(np.eye(2), [0, 1])
