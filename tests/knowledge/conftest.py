from tests.cli.conftest import cli, project, refused  # noqa: F401
from tests.plans.conftest import confined, unconfined  # noqa: F401
