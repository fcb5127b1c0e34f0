"""Options and fixtures for all tests: the engines, the kernel cache, and project folders."""

import os
from functools import cache
from unittest import mock

import pytest
from helpers import ROOT, Project, ragged_market, using_operators
from hypothesis import HealthCheck, settings
from in_process import join_cluster
from nightly import Nightly

from kunbatch.batch.task import TaskRunner
from kunbatch.errors import EngineUnavailableError
from kunbatch.pipeline.options import open_engine

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The tests that `--seeds` applies to.
SEEDED_TESTS = (
    "test_random_formulas",
    "test_any_history_is_bit_identical_to_a_first_run",
    "test_bands_are_bit_identical_to_full_grids",
)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, the tests that need a GPU")
    parser.addoption("--seeds", type=int, default=1, help="how many seeds each random property test gets")


def pytest_generate_tests(metafunc):
    if metafunc.definition.name in SEEDED_TESTS:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))


@pytest.fixture(scope="session", autouse=True)
def kernel_cache():
    """Keep compiled kernels between runs of the tests, in the checkout and never in the user's own cache."""
    os.environ["KUNBATCH_CACHE"] = os.environ.get("KUNBATCH_TEST_CACHE") or str(ROOT / ".kernel-cache")


@pytest.fixture(scope="session", autouse=True)
def bytecode_cache():
    """Let the processes that tests start keep bytecode, as each would otherwise compile all its libraries again.

    Where the environment forbids bytecode beside the source, it goes into pytest's cache folder.
    """
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(ROOT / ".pytest_cache" / "bytecode"))


@pytest.fixture(autouse=True)
def fused_kernels(request):
    """Use fused kernels for just the columns to compute, so that no test depends on what others have compiled."""
    if request.node.get_closest_marker("chooses_plans"):
        yield
        return
    with using_operators(False), mock.patch.object(TaskRunner, "_has_kernels_only_for", return_value=False):
        yield


@cache
def why_no_gpu():
    try:
        open_engine("cuda", 1)
    except EngineUnavailableError as error:
        return f"needs a GPU: {error.message}"
    return None


@pytest.fixture
def gpu(request):
    if reason := why_no_gpu():
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(reason)


def _engine(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def engine(request):
    """The name of each engine that runs kernels. The cuda case is skipped without a GPU."""
    return _engine(request)


@pytest.fixture(params=["cpu", "cuda", "polars"])
def any_engine(request):
    return _engine(request)


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.bindings", reason="NVRTC is not published for this platform")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def job(tmp_path):
    """A nightly project before its first run, with bars up to 7 May."""
    return Nightly(tmp_path).edit().deliver(100)


@pytest.fixture
def done(job):
    """The nightly project after its first run."""
    job.night()
    return job


@pytest.fixture(scope="session")
def market():
    return ragged_market()


@pytest.fixture
def in_process(monkeypatch):
    """Return a function that makes the options for a run on N workers, all of which run in this process."""
    monkeypatch.setattr("kunbatch.cluster.connect.join_cluster", join_cluster)
    return lambda workers: ("--ray", workers)
