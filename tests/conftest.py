import atexit
import logging

import pytest
import uvloop
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("support")

from support.origins import origin, raw_origin  # noqa: E402, F401
from support.proxies import proxy  # noqa: E402, F401
from support.sidecars import administered, closed_port, launch, running  # noqa: E402, F401


def pytest_configure(config):
    """The compiled build gives one warning that is mypyc's to mend. `proxy.cli.main` ignores it too."""
    config.addinivalue_line("filterwarnings", r"ignore:the \(type, exc, tb\) signature of throw")


class LastingLoop(uvloop.Loop):
    """grpcio's one poller posts each result to the loop that asked for it, even after that test has ended."""

    def close(self):
        atexit.register(super().close)


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": LastingLoop if item.get_closest_marker("grpcio") else uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def no_tracebacks(request, caplog):
    """Whatever a peer does, the proxy logs no traceback."""
    yield
    if not request.node.get_closest_marker("logs_traceback"):
        records = [record for phase in ("setup", "call", "teardown") for record in caplog.get_records(phase)]
        ours = [record for record in records if record.name.partition(".")[0] in ("proxy", "asyncio")]
        assert not [logging.Formatter().format(record) for record in ours if record.exc_info]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a server or browser")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("SIDEFUSE_LISTEN", "SIDEFUSE_ADMIN_LISTEN", "SIDEFUSE_TOKEN", "SIDEFUSE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
