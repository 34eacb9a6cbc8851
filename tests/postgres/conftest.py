import os

import pytest

from tests.cli.conftest import cli, refused  # noqa: F401
from tests.postgres.cluster import Cluster
from tests.postgres.fleet import Fleet


@pytest.fixture(scope="module")
def own_cluster():
    """One that a test may restart."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def store(home, own_cluster):
    os.environ.update(own_cluster.new_store())
    return own_cluster


@pytest.fixture
def fleet(store, tmp_path):
    with Fleet(tmp_path, os.environ, lease_s=2) as fleet:
        yield fleet
