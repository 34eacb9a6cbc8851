"""Generated files, as far as they can be tried with no container engine and no cloud."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.api.serving import TOKEN, client_of, ok

pytestmark = pytest.mark.postgres

CONSTRAINTS = Path(__file__).parents[2] / "constraints.txt"
SECRET = "sk-in-the-env-file"
FAKE_CLIENT = """#!/bin/sh
echo "$(basename "$0") $*" >>calls.txt
for argument; do case $argument in /tmp/*) cp "$argument" sent.yaml ;; esac; done
echo answer
"""


@pytest.fixture
def project(cli, monkeypatch):
    cli("scaffold", "shop")
    monkeypatch.chdir("shop")
    Path(".env").write_text(f"OPENAI_API_KEY={SECRET}\nLEGATE_MODEL=openai/gpt-test\n")
    Path("nightly.py").touch()


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_compose_and_kubernetes_take_their_files(project, cli):
    Path(".dockerignore").write_text("mine")
    files = cli("deployment", "generate", "-n", "My_Shop", "-a", "nightly.py", "--json").json
    assert not any(SECRET.encode() in Path(file).read_bytes() for file in files)
    assert {"mine", "**/.env*", "**/.legate"} <= set(Path(".dockerignore").read_text().split())

    config = ["docker-compose", "-f", "My_Shop/compose.yaml", "config", "--format", "json"]
    assert "set it in .env" in subprocess.run(config, capture_output=True, text=True).stderr
    Path("My_Shop/.env").write_text("POSTGRES_PASSWORD=a\nLEGATE_MASTER_KEY=b\nLEGATE_API_TOKEN=c")
    services = json.loads(run(*config))["services"]
    assert services.keys() == {"postgres", "web", "worker", "program-1"}
    assert services["worker"]["environment"]["LEGATE_DATABASE_URL"].startswith("postgresql://")
    assert services["postgres"]["volumes"][0]["type"] == "volume"

    manifests = list(yaml.safe_load_all(Path("My_Shop/kubernetes.yaml").read_text()))
    assert [each["kind"] for each in manifests] == [*["Deployment"] * 3, "Service"]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.33", strict=True)


@pytest.mark.parametrize("cloud", ["gcp", "aws", "azure"])
def test_a_clouds_script_passes_shellcheck_and_fills_in_its_service(project, cli, cloud):
    cli("deployment", "generate", "--cloud", cloud, "--gcp-project-id", "my-project")
    script = f"deployment/deploy-{cloud}.sh"
    run("shellcheck", script, "deployment/start.sh")
    Path("bin").mkdir()
    for name in ("docker", "gcloud", "aws", "az"):
        Path("bin", name).write_text(FAKE_CLIENT)
        Path("bin", name).chmod(0o755)
    environment = {"PATH": f"{Path('bin').absolute()}:{os.defpath}"}
    assert subprocess.run([script], env=environment, capture_output=True).returncode
    readme = Path("deployment/README.md").read_text().rpartition("```sh")[2].partition("```")[0]
    run(
        script, env=environment | {w.partition("=")[0]: "given" for w in readme.split() if "=" in w}
    )
    building = "--config deployment/cloudbuild.yaml" if cloud == "gcp" else "docker push"
    assert building in Path("calls.txt").read_text()
    if cloud == "gcp":
        (step,) = yaml.safe_load(Path("deployment/cloudbuild.yaml").read_text())["steps"]
        assert Path(step["args"][2]).is_file()
    if cloud == "aws":
        run(Path(sys.executable).with_name("cfn-lint"), "deployment/ecs.yaml")
    else:
        sent = json.dumps(yaml.safe_load(Path("sent.yaml").read_text()))
        assert "@" not in sent
        assert "OPENAI_API_KEY" in sent


def test_bad_options_are_named_and_nothing_is_replaced(project, cli, refused):
    for options, cause in [
        (["-c", "gcp"], "--gcp-project-id"),
        (["--name", "../x"], "no name"),
        (["--base-image", "a\nRUN b"], "no base image"),
        (["--gcp-region", "$(x)"], "no gcp region"),
        (["-e", "../x.py"], "within the project"),
        (["-e", "missing.py"], "no file"),
        ([".."], "no legate.toml"),
    ]:
        assert cause in refused("deployment", "generate", *options)
    assert not Path("deployment").exists()
    cli("deployment", "generate")
    assert "--force" in refused("deployment", "generate", "--generate-sample-entrypoint")
    assert not Path("server.py").exists()
    cli("deployment", "generate", "--generate-sample-entrypoint", "--force")
    assert 'CMD ["python", "server.py"]' in Path("deployment/Dockerfile").read_text()
    run(sys.executable, "-c", "import server", env=os.environ | {"LEGATE_API_TOKEN": TOKEN})
    Path("server.py").write_text("mine")
    cli("deployment", "generate", "--generate-sample-entrypoint", "--force")
    assert Path("server.py").read_text() == "mine"
    assert "name: legate-shop\n" in Path("deployment/compose.yaml").read_text()


def test_the_dockerfiles_commands_install_and_serve_in_a_clean_folder(
    project, cli, store, tmp_path
):
    """Only its address is changed, to a free port on loopback."""
    cli("deployment", "generate")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    text = (
        Path("deployment/Dockerfile")
        .read_text()
        .replace("4567", port)
        .replace("0.0.0.0", "127.0.0.1")
    )
    (image := tmp_path / "image").mkdir()
    run(sys.executable, "-m", "venv", tmp_path / "python")
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(("LEGATE_", "OPENAI_", "PYTHON"))
    }
    environment = kept | {
        "PATH": f"{tmp_path}/python/bin:{os.defpath}",
        "PIP_CONSTRAINT": str(CONSTRAINTS),
    }
    environment["PIP_NO_COMPILE"] = "0"  # Which means true to pip, and saves half the time.
    said = {}
    for word, _, rest in (line.partition(" ") for line in text.splitlines()):
        if word in ("ARG", "ENV") and not rest.startswith("HOME"):
            environment |= dict(pair.split("=") for pair in rest.split())
        elif word == "COPY" and rest.endswith(" . ."):
            shutil.copytree(".", image, ignore=shutil.ignore_patterns(".env"), dirs_exist_ok=True)
        elif word == "COPY":
            shutil.copy(rest.split()[0], image)
        elif word == "RUN":
            run("sh", "-c", rest, cwd=image, env=environment)
        said[word] = rest
    assert said["USER"] == "10001:10001"

    start, place = [*json.loads(said["ENTRYPOINT"]), *json.loads(said["CMD"])], {"cwd": image}
    refusal = subprocess.run(start, **place, env=environment, capture_output=True, text=True)
    assert "disk disappears" in refusal.stderr
    environment |= store.new_store() | {"LEGATE_API_TOKEN": TOKEN}
    files = set(image.rglob("*"))
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    with subprocess.Popen(start, **place, env=environment, stdout=subprocess.PIPE) as server:
        try:
            assert b"Listening" in server.stdout.readline()
            run(*json.loads(said["HEALTHCHECK"].partition("CMD")[2]), env=environment)
            with client_of(f"http://127.0.0.1:{port}") as client:
                body = {"input": "Ada", "wait": True}
                assert (
                    ok(client.post("/api/v1/agents/greeter/runs", json=body))["answer"]
                    == "Hello, Ada!"
                )
                assert "Hello, Ada!" in client.get("/sessions/last").text
            server.terminate()
            assert (server.wait(60), server.stdout.read()) == (0, b"")
        finally:
            server.kill()
    assert set(image.rglob("*")) == files  # Its user may not write there.
