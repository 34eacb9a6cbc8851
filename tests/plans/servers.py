"""MariaDB and MinIO servers of the tests' own, on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

PASSWORD = "plan-s3cret/word"


@contextmanager
def _serving(command, port, log, **options):
    assert shutil.which(command[0]), f"{command[0]} is not installed; see .ci/run"
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **options) as server,
    ):
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            assert server.poll() is None, log.read_text()
            yield port
        finally:
            server.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def mariadb(folder):
    common = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
    common += ["--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"]
    common.append(f"--tmpdir={folder}")  # A server that starts deletes any other's files there.
    subprocess.run(
        ["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True
    )
    (folder / "init.sql").write_text(
        f"GRANT ALL ON *.* TO legate@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;"
    )
    port = _free_port()
    own = [
        "--bind-address=127.0.0.1",
        f"--port={port}",
        "--socket=s",
        f"--init-file={folder}/init.sql",
    ]
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or "mariadbd"
    return _serving([program, *common, *own, "--skip-name-resolve"], port, folder / "log")


def minio(folder):
    port = _free_port()
    settings = {"ROOT_USER": "legate", "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
    env = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    command = ["minio", "server", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"]
    return _serving([*command, folder / "data"], port, folder / "log", env=env)
