"""`legate deployment generate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from legate.cli.files import Overwrite, print_written
from legate.cli.options import argument, flag, group, option
from legate.cli.parsing import names_in
from legate.cli.render.terminal import err

commands = group()


@commands.command()
def generate(
    directory: Annotated[Path, argument("FOLDER", "The project.")] = Path(),
    cloud: Annotated[
        Literal["none", "gcp", "aws", "azure"],
        typer.Option("--cloud", "-c", help="Add Cloud Run, ECS on Fargate or Container Apps."),
    ] = "none",
    name: Annotated[
        str, option("NAME", "The new folder, and resources' prefix.", "--name", "-n")
    ] = "deployment",
    entry_point: Annotated[
        str | None,
        option("FILE", "Serves on port 4567. Default: Legate's server.", "--entry-point", "-e"),
    ] = None,
    agent_entry_points: Annotated[
        str,
        option("A,B", "More programs, for Compose and Kubernetes.", "--agent-entry-points", "-a"),
    ] = "",
    generate_sample_entrypoint: Annotated[
        bool, flag("--generate-sample-entrypoint", "Write an entry point to edit.")
    ] = False,
    base_image: Annotated[str, option("IMAGE", "It must have Python.")] = "python:3.13-slim",
    gcp_project_id: Annotated[str | None, option("ID", "Needed with --cloud gcp.")] = None,
    gcp_region: Annotated[str, option("REGION", "Where the service runs.")] = "us-central1",
    gcp_service_name: Annotated[
        str, option("NAME", "The service's name.")
    ] = "legate-agent-service",
    gcp_memory: Annotated[str, option("SIZE", "Memory per instance.")] = "512Mi",
    gcp_cpu: Annotated[str, option("N", "CPUs per instance.")] = "1",
    force: Overwrite = False,
) -> None:
    """Write a Dockerfile, Compose and Kubernetes files, and a cloud's service and script."""
    from contextlib import chdir

    from legate.application.generators.deployment import Deployment, add_ignored, deployment_files
    from legate.application.generators.files import write_files
    from legate.application.settings import load_settings

    with chdir(directory):
        model = load_settings().model
    asked = Deployment(
        cloud,
        name,
        base_image,
        entry_point,
        names_in(agent_entry_points),
        generate_sample_entrypoint,
        gcp_project_id,
        gcp_region,
        gcp_service_name,
        gcp_memory,
        gcp_cpu,
        model,
    )
    written = write_files(deployment_files(directory, asked), force)
    print_written([*written, add_ignored(directory)])
    err.line(f"{directory / name / 'README.md'} says what to do next.")
