"""A pytest plugin that spares the tests work which is beside their point."""

import gc
import os
import subprocess
from functools import cache
from unittest import mock

import pytest
from helpers import using_operators


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """Hide the imported libraries and the collected tests from the garbage collector.

    Each full collection would otherwise walk them all, and closing a market may start one.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def one_compiler_probe():
    """Ask `c++` for its predefined macros once for each set of flags, and not in each of thousands of runs.

    A test's own compiler has another name or comes with another PATH, so it is still asked.
    """
    path = os.environ.get("PATH")

    @cache
    def probe(*command):
        return subprocess.run(command, capture_output=True, text=True)

    def run(command, **options):
        if command[0] == "c++" and "-dM" in command and os.environ.get("PATH") == path:
            return probe(*command)
        return subprocess.run(command, **options)

    with mock.patch("kunbatch.cpu.compiler.subprocess", wraps=subprocess, run=run):
        yield


@pytest.fixture
def precompiled_operators(request, fused_kernels):
    """Compute with the precompiled operators, as a user's small run does, in tests that are not about kernels.

    Each config would otherwise compile kernels of its own. Slow cases still do, so both plans are covered.
    """
    with using_operators(not request.node.get_closest_marker("slow")):
        yield
