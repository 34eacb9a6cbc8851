import os
import shutil

import pytest

from legate import Legate
from legate.api import create_app
from legate.plans import shell
from tests.api.serving import TOKEN, served
from tests.cli.conftest import cli, project, refused, start  # noqa: F401
from tests.plans import servers, worlds

ON_SERVERS = (worlds.PostgreSql, worlds.MySql, worlds.Bucket)
EVERY_TYPE = (worlds.Git, worlds.Directory, worlds.File, worlds.Sqlite, worlds.DuckDb, *ON_SERVERS)


def on(*kinds):
    """Run a test with a `world` of each of these kinds, registered as the resource `it`."""
    marks = dict.fromkeys(ON_SERVERS, pytest.mark.postgres) | {worlds.DuckDb: pytest.mark.slow}
    each = [pytest.param(kind, id=kind.type, marks=marks.get(kind, ())) for kind in kinds]
    return pytest.mark.parametrize("world", each, indirect=True)


@pytest.fixture
def world(request, app):
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, AWS_EC2_METADATA_DISABLED="true")
    return getattr(request, "param", worlds.Directory)(request).register(app)


@pytest.fixture
def site(home):
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        yield str(client.base_url)


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    with servers.mariadb(tmp_path_factory.mktemp("mariadb")) as port:
        yield port


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def confined():
    if not shell.is_confined():
        assert shutil.which("bwrap") or not os.getenv("CI"), "bubblewrap is not installed"
        pytest.skip("bubblewrap cannot run here")


@pytest.fixture
def unconfined(tmp_path):
    """As in a container that has the program, and forbids what it needs."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "bwrap").symlink_to(shutil.which("false"))
    os.environ["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
