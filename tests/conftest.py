import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "netsharp", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("netsharp")

REPOSITORY = Path(__file__).resolve().parent.parent

MARKS = {
    "posix(reason)": "needs forks, signals, modes or the like, which Windows lacks",
    "linux(reason)": "needs Linux, or a tool or library that CI has only there",
    "windows(reason)": "needs Windows",
    "slow": "takes long, so plain pytest leaves it to CI",
}
RUNS_HERE = {"posix": os.name == "posix", "linux": sys.platform == "linux", "windows": os.name == "nt"}


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, and tests of stopping would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for mark, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{mark}: {meaning}")


def pytest_collection_modifyitems(config, items):
    """Tests for another system are deselected, since a skip would mean that something is missing."""
    foreign = {item for item in items for mark in item.iter_markers() if not RUNS_HERE.get(mark.name, True)}
    config.hook.pytest_deselected(items=list(foreign))
    items[:] = [item for item in items if item not in foreign]


@pytest.fixture
def need():
    def need(*programs):
        if missing := [program for program in programs if not shutil.which(program)]:
            pytest.skip(f"needs {' and '.join(missing)}")

    return need


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """Tests neither read nor fill the user's own cache. The processes of one run share theirs."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETSHARP_CACHE_DIR", str(folder / "compile-cache"))
        yield


@pytest.fixture(scope="session")
def mnist_dir():
    folder = Path(os.environ.get("NETSHARP_DATA", REPOSITORY.parent / "shared" / "data")) / "mnist"
    if not folder.is_dir():
        pytest.skip("needs MNIST: set NETSHARP_DATA to a folder with the four IDX files in mnist/")
    return folder


def pytest_sessionfinish(session):
    """CI has all that the tests need, so a skip there is a test that silently stopped running."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter.stats.get("skipped") and not session.exitstatus:
        reporter.write_line("\nSkipped tests fail the run when CI=true.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
