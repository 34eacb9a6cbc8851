"""The files that run a project in containers, on PostgreSQL."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from legate.application.generators.files import Files, rendered
from legate.application.generators.wheel import own_wheel
from legate.domain.errors import ConfigurationError
from legate.models.registry import KEY_VARIABLES

Cloud = Literal["none", "gcp", "aws", "azure"]

_COMMON = ("Dockerfile", "start.sh", "compose.yaml", "kubernetes.yaml", "README.md")
_OF_CLOUD = {
    "gcp": ("cloud-run.yaml", "cloudbuild.yaml"),
    "aws": ("ecs.yaml",),
    "azure": ("container-app.yaml",),
}
_SECRETS = {
    "LEGATE_DATABASE_URL": "database-url",
    "LEGATE_MASTER_KEY": "master-key",
    "LEGATE_API_TOKEN": "api-token",
}
_SAMPLE = "server.py"
# These go into YAML, shell and Docker files, where other characters would mean something.
_FORMS = {
    "name": r"[A-Za-z][A-Za-z0-9_-]{0,38}[A-Za-z0-9]",
    "base_image": r"[a-z0-9][A-Za-z0-9_./:@-]*",
    "gcp_project_id": r"[a-z][a-z0-9-]{4,28}[a-z0-9]",
    "gcp_region": r"[a-z]+-[a-z]+[0-9]+",
    "gcp_service_name": r"[a-z]([a-z0-9-]{0,47}[a-z0-9])?",
    "gcp_memory": r"[0-9]+[MG]i",
    "gcp_cpu": r"[1-8]",
    "model": r"[A-Za-z0-9_./:@-]+",
}


@dataclass(frozen=True)
class Deployment:
    """A deployment's options. `entry_point` serves HTTP; `agent_entry_points` only run."""

    cloud: Cloud
    name: str
    base_image: str
    entry_point: str | None
    agent_entry_points: list[str]
    sample_entry_point: bool
    gcp_project_id: str | None
    gcp_region: str
    gcp_service_name: str
    gcp_memory: str
    gcp_cpu: str
    model: str | None


def deployment_files(project: Path, asked: Deployment) -> Files:
    _check(project, asked)
    folder, (wheel_name, wheel) = project / asked.name, own_wheel()
    entry_point = asked.entry_point or (_SAMPLE if asked.sample_entry_point else None)
    model_key = KEY_VARIABLES.get((asked.model or "").partition("/")[0], "GOOGLE_API_KEY")
    values = asdict(asked) | {
        "slug": _slug(project.resolve().name if asked.name == "deployment" else asked.name),
        "wheel": wheel_name,
        "entry_point": entry_point,
        "model_key": model_key,
        "secrets": _SECRETS | {model_key: "model-key"},
    }
    templates = {folder / name: name for name in _COMMON}
    if own := _OF_CLOUD.get(asked.cloud):
        templates |= {folder / name: f"{asked.cloud}/{name}" for name in own}
        templates[folder / f"deploy-{asked.cloud}.sh"] = f"{asked.cloud}/deploy.sh"
    if entry_point and not (project / entry_point).exists():
        templates[project / entry_point] = _SAMPLE
    texts = {file: rendered(f"deployment/{name}", **values) for file, name in templates.items()}
    return {**texts, folder / wheel_name: wheel}


def add_ignored(project: Path) -> Path:
    """Add Legate's lines to `.dockerignore`. Those there stay, as they may guard a secret."""
    file = project / ".dockerignore"
    there = file.read_bytes() if file.exists() else b""
    wanted = rendered("deployment/dockerignore").encode().splitlines()
    if missing := [line for line in wanted if line not in there.splitlines()]:
        file.write_bytes(b"\n".join([*there.splitlines(), *missing, b""]))
    return file


def _slug(name: str) -> str:
    """Name a project's volume and stack, within Azure's limit of 32 characters."""
    return f"legate-{'-'.join(re.findall('[a-z0-9]+', name.lower()))}"[:32].rstrip("-")


def _check(project: Path, asked: Deployment) -> None:
    if not (project / "legate.toml").is_file():
        raise ConfigurationError(
            f"{project.absolute()} has no legate.toml; `legate scaffold` makes a project"
        )
    if asked.cloud == "gcp" and not asked.gcp_project_id:
        raise ConfigurationError("--cloud gcp needs --gcp-project-id")
    for key, form in _FORMS.items():
        if (value := getattr(asked, key)) is not None and not re.fullmatch(form, value):
            raise ConfigurationError(
                f"{value[:80]!r} is no {key.replace('_', ' ')}: it must match {form}"
            )
    for script in filter(None, [asked.entry_point, *asked.agent_entry_points]):
        is_made = asked.sample_entry_point and script == asked.entry_point
        if not re.fullmatch(r"(\./)?(\w[\w.-]*/)*\w[\w.-]*\.py", script, re.ASCII):
            raise ConfigurationError(
                f"an entry point is a .py file within the project, not {script[:80]!r}"
            )
        if not (is_made or (project / script).is_file()):
            raise ConfigurationError(f"there is no file {project / script}")
