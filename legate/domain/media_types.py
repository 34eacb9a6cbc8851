"""Telling a file's media type from what its sender says, its first bytes and its name."""

import re

from legate.domain.errors import ConfigurationError

PATTERN = r"^[a-z0-9][a-z0-9.+_-]{0,126}/[a-z0-9][a-z0-9.+_-]{0,126}$"
UNKNOWN = "application/octet-stream"
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The types that any browser draws, and that cannot hold a script."""

_PHOTOS = (*PICTURES, "image/heic", "image/heif", "image/avif")
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/heic": rb"....ftyphei[cx]",
    "image/avif": rb"....ftypavif",
    "application/pdf": rb"%PDF-",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]",
    "audio/flac": rb"fLaC[\x00\x80]",
    "audio/ogg": rb"OggS\x00",
}
# Python's own table differs between versions and machines.
_SUFFIXES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "heic": "image/heic",
    "heif": "image/heif",
    "avif": "image/avif",
    "bmp": "image/bmp",
    "tif": "image/tiff",
    "tiff": "image/tiff",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
    "json": "application/json",
    "zip": "application/zip",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "aac": "audio/aac",
    "m4a": "audio/mp4",
    "mp4": "video/mp4",
    "mov": "video/quicktime",
    "webm": "video/webm",
    "txt": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "htm": "text/html",
    "html": "text/html",
}
_ALIASES = {
    "image/jpg": "image/jpeg",
    "image/pjpeg": "image/jpeg",
    "application/x-pdf": "application/pdf",
    "application/x-yaml": "application/yaml",
    "binary/octet-stream": UNKNOWN,
    "audio/mp3": "audio/mpeg",
    "audio/wave": "audio/wav",
    "audio/x-wav": "audio/wav",
    "audio/x-flac": "audio/flac",
    "audio/x-m4a": "audio/mp4",
}
_TEXTS = ("/json", "+json", "/xml", "+xml", "/yaml")


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(_TEXTS)


def media_type_of(data: bytes, given: object, name: str | None, what: str) -> str:
    """The type to record for a file. Raises ConfigurationError, naming `what`, if it has none."""
    said = _plain(given, what) if given is not None else UNKNOWN
    if said == "application/vnd.ms-excel" and (name or "").lower().endswith(".csv"):
        said = "text/csv"  # So browsers call it, on Windows with Excel.
    found = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.S)), None)
    if found and (said == UNKNOWN or (said in _PHOTOS and found in _PHOTOS)):
        return found  # Clients often call any picture a JPEG, which some providers refuse.
    if found and found != said and (said in _SIGNATURES or is_text(said)):
        raise ConfigurationError(f"{what} is {found} by its content, and not {said}")
    if said == UNKNOWN and name and "." in name:
        said = _SUFFIXES.get(name.rpartition(".")[2].lower(), UNKNOWN)
    if said == UNKNOWN and b"\0" not in data and _is_utf8(data):
        return "text/plain"
    if said == UNKNOWN and not (given or name):
        raise ConfigurationError(f"{what} is of no known type; give its media_type or its name")
    if is_text(said) and not _is_utf8(data):
        raise ConfigurationError(f"{what} is {said}, but not in UTF-8; save it as that")
    return said


def _plain(given: object, what: str) -> str:
    """A type without its parameters, under its usual name."""
    kind = given.partition(";")[0].strip().lower() if isinstance(given, str) else ""
    if not re.fullmatch(PATTERN, kind):
        raise ConfigurationError(f"{what}: a media type is like 'image/png', not {given!r:.60}")
    return _ALIASES.get(kind, kind)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
