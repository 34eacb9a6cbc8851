from tests.cli.conftest import cli, refused  # noqa: F401
