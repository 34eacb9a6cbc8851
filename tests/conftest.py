import gc
import os
import secrets
import signal
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

import legate
from legate.application import settings as legate_settings
from legate.application.definitions import registry

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_OURS = ("LEGATE_", "GOOGLE_", "GEMINI_", "OPENAI_", "OLLAMA_", "OTEL_")
_PROVIDERS = ("ANTHROPIC_", "OPENROUTER_", "AZURE_", "AWS_", "DEEPSEEK_", "GROQ_", "MISTRAL_")
_TIMEOUTS_S = {"real_models": 1800, "real_servers": 1200, "slow": 900, "postgres": 600}


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep each test's store on PostgreSQL")


def pytest_collection_modifyitems(config, items):
    if config.getoption("postgres"):
        items[:] = [item for item in items if not item.get_closest_marker("sqlite")]
    if config.getoption("timeout") is None:  # A marker would override `--timeout`.
        for item in items:
            limits = [s for name, s in _TIMEOUTS_S.items() if item.get_closest_marker(name)]
            if limits and not item.get_closest_marker("timeout"):
                item.add_marker(pytest.mark.timeout(max(limits)))


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    """Repeat the alarm, since an interrupted `ask` waits for its run, which may be what hangs."""
    is_set = yield
    if settings.method == "signal":
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, 10)
    return is_set


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk every module that the tests import.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and (item.config.getoption("postgres") or "postgres" in item.keywords):
        report.outcome, report.longrepr = "failed", f"a skip proves nothing: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def cluster():
    from tests.postgres.cluster import Cluster

    with Cluster(durable=False) as cluster:
        yield cluster


@pytest.fixture(scope="session", autouse=True)
def keys_begin_alike():
    """A cut or streamed text loses a last character that may begin the key, so that is fixed."""
    source = SimpleNamespace(token_urlsafe=lambda size: "~" + secrets.token_urlsafe(size)[1:])
    with patch("legate.store.keys.secrets", source):
        yield


@pytest.fixture(autouse=True)
def home(request, tmp_path, monkeypatch):
    """Each test has a working folder and a store of its own, and reaches no provider by chance."""
    environment = os.environ.copy()
    if not request.node.get_closest_marker("live"):
        for name in environment:
            if name.startswith(_OURS + _PROVIDERS) and name != "LEGATE_MODEL_CACHE":
                del os.environ[name]
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    os.environ["LEGATE_HOME"] = str(tmp_path / "home")
    if cluster := request.config.getoption("postgres") and request.getfixturevalue("cluster"):
        os.environ.update(cluster.new_store())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(legate_settings, "_configured", {})
    known = set(registry._alive)
    yield tmp_path / "home"
    if cluster:
        cluster.drop_stores()
    for source in (
        set(registry._alive) - known
    ):  # Until it is collected, the next test would see it.
        del registry._alive[source]
    os.environ.clear()  # A project's .env adds variables that monkeypatch knows nothing of.
    os.environ.update(environment)


@pytest.fixture
def serve(home):
    """Starts a fake provider, and points the environment at it."""
    with ExitStack() as servers:

        def start(server):
            os.environ.update(servers.enter_context(server).env)
            return server

        yield start


@pytest.fixture
def app(home):
    with legate.Legate() as app:
        yield app
