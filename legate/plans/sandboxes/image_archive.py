"""Adding a layer to a saved image, in the format that `save` writes and `load` reads.

A commit records how its container was run. This keeps the image's configuration as it is.
"""

import io
import json
import posixpath
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from legate.plans.sandboxes.disk import sha256
from legate.plans.sandboxes.image_files import Changes, Export, folders_above

WHITEOUT = ".wh."
"""In a layer, a name with this prefix deletes the file that has the rest of the name."""


def write_layer(path: Path, changes: Changes, base: Export, changed: Export) -> None:
    """Write a layer that makes these changes to `base`, with their contents from `changed`."""
    written = {name: changed.members[name] for name, (_, new) in changes.items() if new}
    gone = [name for name in changes if name not in written and name in base.entries]
    replaced = {*gone, *(name for name, member in written.items() if not member.isdir())}
    deleted = [name for name in gone if posixpath.dirname(name) not in replaced]
    above = {folder for name in (*written, *deleted) for folder in folders_above(name)}
    members = {name: base.members[name] for name in above - written.keys()} | written
    with tarfile.open(path, "w") as layer:
        for name in sorted(members, key=lambda name: (members[name].islnk(), name)):
            layer.addfile(members[name], changed.open(name) if members[name].isreg() else None)
        for folder, name in map(posixpath.split, deleted):
            layer.addfile(tarfile.TarInfo(posixpath.join(folder, WHITEOUT + name)))


def write_image(path: Path, saved: Path, layer: Path, tag: str, author: str) -> None:
    """Write the image `saved` with one more layer, under a tag."""
    with tarfile.open(saved) as old, tarfile.open(path, "w") as new, layer.open("rb") as top:
        manifest = json.load(_member(old, "manifest.json"))[0]
        config = json.load(_member(old, manifest["Config"]))
        config["created"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        config["rootfs"]["diff_ids"].append(f"sha256:{sha256(layer)}")
        if config.get("history"):
            config["history"].append({"created": config["created"], "created_by": author})
        layers = [*(_member(old, name) for name in manifest["Layers"]), top]
        files = {f"{number}.tar": file for number, file in enumerate(layers)}
        manifest = {"Config": "config.json", "RepoTags": [tag], "Layers": list(files)}
        files["config.json"] = io.BytesIO(json.dumps(config).encode())
        files["manifest.json"] = io.BytesIO(json.dumps([manifest]).encode())
        for name, file in files.items():
            member = tarfile.TarInfo(name)
            member.size = file.seek(0, io.SEEK_END)
            file.seek(0)
            new.addfile(member, file)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    file = archive.extractfile(name)
    assert file
    return file
