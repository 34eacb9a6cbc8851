"""Where the manual is: inside an installed package, and beside the package in a clone."""

from pathlib import Path


def manual_files() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = inside if (inside := package / "manual").is_dir() else package.parent / "docs"
    return {file.name: file for file in sorted(folder.glob("*.*"))}
