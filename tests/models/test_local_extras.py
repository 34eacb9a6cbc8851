import json
import shlex
import sys
from importlib import metadata, util
from types import SimpleNamespace

import pytest

from legate.extras import missing_extra

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123"}}


def command(monkeypatch, origin, *, pip=True):
    installed = SimpleNamespace(read_text=lambda _: origin and json.dumps(origin))
    with monkeypatch.context() as patch:
        patch.setattr(metadata, "distribution", lambda _: installed)
        patch.setattr(util, "find_spec", lambda _: pip)
        message = str(missing_extra("local"))
    return shlex.split(message.partition("un: ")[2])


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        ({"url": "file:///my%20clone", "dir_info": {"editable": True}}, ["-e", "/my clone[local]"]),
        ({"url": "file:///clone", "dir_info": {}}, ["/clone[local]"]),
        ({"url": "file:///dist/legate.whl", "archive_info": {}}, ["/dist/legate.whl[local]"]),
        (
            {"url": "https://me:secret@example.com:8443/legate.git", **GIT},
            ["legate-agents[local] @ git+https://example.com:8443/legate.git@abc123"],
        ),
        (
            {"url": "ssh://git@example.com/all.git", "subdirectory": "py", **GIT},
            ["legate-agents[local] @ git+ssh://git@example.com/all.git@abc123#subdirectory=py"],
        ),
        (
            {"url": "file:///clone", **GIT},
            ["legate-agents[local] @ git+file:///clone@abc123"],
        ),
        (
            {"url": "https://secret@example.com/legate.whl?token=secret", "archive_info": {}},
            ["legate-agents[local] @ https://example.com/legate.whl"],
        ),
        (None, [".[local]"]),
    ],
)
def test_the_command_installs_from_where_legate_came_from(monkeypatch, origin, arguments):
    assert command(monkeypatch, origin) == [sys.executable, "-m", "pip", "install", *arguments]


def test_an_environment_without_pip_is_filled_by_uv(monkeypatch):
    expected = ["uv", "pip", "install", "--python", sys.executable, "/clone[local]"]
    assert command(monkeypatch, {"url": "file:///clone"}, pip=False) == expected
