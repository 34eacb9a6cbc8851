"""Pack the installed Legate as a wheel, since an image cannot get it from an index."""

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from legate.application.manual import manual_files
from legate.extras import DISTRIBUTION

_WHEEL = "Wheel-Version: 1.0\nGenerator: legate\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def own_wheel() -> tuple[str, bytes]:
    """Return the wheel's file name and its content, which is reproducible."""
    package, installed = Path(__file__).parents[2], metadata.distribution(DISTRIBUTION)
    stem = f"{DISTRIBUTION.replace('-', '_')}-{installed.version}"
    sources = (file for file in sorted(package.rglob("*")) if "__pycache__" not in file.parts)
    files = {f"legate/{f.relative_to(package)}": f.read_bytes() for f in sources if f.is_file()}
    files |= {f"legate/manual/{name}": file.read_bytes() for name, file in manual_files().items()}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", content.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
