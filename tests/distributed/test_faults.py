"""A job that cannot go on ends with an error that says why."""

import sys

import pytest

INIT = "import tenslet as ts; group = ts.distributed.init('cpu')"


def last_rank(build, fault):
    program = build / "bin/distributed_test"
    return program, "--gtest_also_run_disabled_tests", f"--gtest_filter=*LastRank.{fault}"


def test_a_rank_that_dies_ends_the_job(run, build):
    output = run(3, *last_rank(build, "Dies"), fails=True)
    assert "rank 2" in output and "signal 9" in output
    assert "was read" not in output


def test_a_rank_that_hangs_ends_the_job(run, build):
    output = run(2, *last_rank(build, "Hangs"), fails=True, TENSLET_DISTRIBUTED_TIMEOUT="5")
    assert "rank 0 waited 5 s for the other ranks in all_reduce" in output
    assert "was read" not in output


def test_a_rank_that_never_joins_ends_the_job(run):
    late = "import os, time; time.sleep(300 * int(os.environ['OMPI_COMM_WORLD_RANK']))"
    script = f"{late}\n{INIT}"
    output = run(2, sys.executable, "-c", script, fails=True, TENSLET_DISTRIBUTED_TIMEOUT="1")
    assert "DeviceError: a rank waited 1 s for the other ranks in init" in output


def test_an_exception_on_one_rank_ends_the_job(run):
    script = f"{INIT}\nassert group.rank == 0, 'a bad row'\ngroup.barrier()"
    assert "a bad row" in run(2, sys.executable, "-c", script, fails=True)


@pytest.mark.parametrize("text", ["soon", "0", "10s", "nan"])
def test_a_bad_timeout_is_refused(run, text):
    output = run(None, sys.executable, "-c", INIT, fails=True, TENSLET_DISTRIBUTED_TIMEOUT=text)
    assert "ArgumentError" in output and text in output


def test_ranks_of_another_launcher_do_not_each_train_alone(run):
    output = run(1, "env", "OMPI_COMM_WORLD_SIZE=2", sys.executable, "-c", INIT, fails=True)
    assert "2 processes were started, but Open MPI finds 1" in output


def test_only_several_ranks_need_mpi(run, tmp_path):
    (tmp_path / "libmpi.so.40").touch()
    command = ["env", f"LD_LIBRARY_PATH={tmp_path}", sys.executable, "-c", INIT]
    run(1, *command)
    assert "needs Open MPI's library" in run(2, *command, fails=True)
