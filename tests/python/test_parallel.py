"""Tests for mpi-pytest to start on several ranks."""

import pytest  # type: ignore[import-not-found]
from mpi4py import MPI  # type: ignore[import-not-found]


@pytest.mark.parallel([2, 3])  # type: ignore[misc]
def test_the_ranks_are_one_job() -> None:
    assert MPI.COMM_WORLD.allreduce(1) > 1


@pytest.mark.xfail(strict=True)  # type: ignore[misc]
@pytest.mark.parallel(2)  # type: ignore[misc]
def test_a_failure_on_another_rank_counts() -> None:
    assert MPI.COMM_WORLD.rank == 0
