import pytest

from fastrec._base import options
from fastrec._base.options import Options, _cpu_quota


@pytest.fixture
def machine(monkeypatch):
    """Has 16 cores, and no launcher's variables."""
    monkeypatch.setattr("os.environ", environment := {})
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(options, "_cpu_quota", lambda: float("inf"))
    return environment


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, 16),
        ({"MASTER_ADDR": "node-0", "RANK": "3"}, 16),
        ({"LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}, 16),
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1(x8)"}, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, 8),
        ({"MPI_LOCALNRANKS": "4"}, 4),
        ({"SLURM_NTASKS_PER_NODE": "8"}, 2),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x32)", "SLURM_NODEID": "31"}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),2,1", "SLURM_NODEID": "1"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),2,1", "SLURM_NODEID": "2"}, 8),
        ({"SLURM_TASKS_PER_NODE": "16"}, 16),  # What a job may start, not what it has.
        ({"LOCAL_RANK": "0"}, 2),
        ({"MASTER_ADDR": "localhost"}, 2),
        ({"LOCAL_WORLD_SIZE": "64"}, 1),
        ({"LOCAL_WORLD_SIZE": "", "SLURM_STEP_TASKS_PER_NODE": "?", "SLURM_NODEID": "?"}, 16),
    ],
    ids=str,
)
def test_only_the_ranks_on_this_machine_share_its_cores(machine, variables, threads):
    machine.update(variables)
    assert Options(shard=(3, 32)).thread_count() == threads
    assert Options(shard=(3, 32), threads=5).thread_count() == 5


def test_ranks_share_the_quota_of_a_parent_group(machine, tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "cpu.max").write_text("max 100000")
    (tmp_path / "job/cpu.max").write_text("1200000 100000")
    (tmp_path / "cgroup").write_text("0::/job/task\n")
    quota = _cpu_quota(str(tmp_path), str(tmp_path / "cgroup"))
    monkeypatch.setattr(options, "_cpu_quota", lambda: quota)
    assert Options().thread_count() == 12
    machine["LOCAL_WORLD_SIZE"] = "4"
    assert Options(shard=(0, 32)).thread_count() == 3


def test_a_quota_of_version_1_is_that_of_the_process_s_own_group(tmp_path):
    for group, quota in [("cpu", -1), ("cpu/yarn/job", 200_000), ("cpu/other", 100_000)]:
        (tmp_path / group).mkdir(parents=True)
        (tmp_path / group / "cpu.cfs_quota_us").write_text(str(quota))
        (tmp_path / group / "cpu.cfs_period_us").write_text("100000")
    (tmp_path / "cgroup").write_text("5:memory:/other\n4:cpu,cpuacct:/yarn/job\n")
    assert _cpu_quota(str(tmp_path), str(tmp_path / "cgroup")) == 2
