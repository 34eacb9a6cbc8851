"""What an S3 object has besides its content: headers, tags and an ACL."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from legate.domain.values import Json

_OF_STORAGE = ("StorageClass", "ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")
_HEADERS = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
    "WebsiteRedirectLocation",
    *_OF_STORAGE,
)
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_GRANTEES = {"ID": "id", "URI": "uri", "EmailAddress": "emailAddress"}
_MAX_UPLOAD_BYTES = 5 * 2**30
UNSUPPORTED = ("NotImplemented", "AccessControlListNotSupported")
"""The codes by which a store says that it lacks a feature."""


class Properties(NamedTuple):
    arguments: dict[str, Json]
    """The arguments of `put_object` that give an object these properties."""
    lost: list[str]
    """What cannot be read, or cannot be written again."""
    barred: str = ""
    """Why the object may be neither replaced nor deleted, if it may not."""


def properties_of(client: Any, place: dict[str, str], head: dict[str, Any]) -> Properties:
    now = datetime.now(UTC)
    is_retained = head.get("ObjectLockRetainUntilDate", now) > now
    if is_retained or head.get("ObjectLockLegalHoldStatus") == "ON":
        return Properties({}, [], "is under an object lock")
    if head["ContentLength"] > _MAX_UPLOAD_BYTES:
        return Properties({}, [], "has over 5 GiB, more than one upload can put back")
    arguments, lost = {name: head[name] for name in _HEADERS if head.get(name)}, []
    metadata = head.get("Metadata", {})
    arguments["Metadata"] = {k: v for k, v in metadata.items() if f"{k}{v}".isascii()}
    if head.get("MissingMeta") or arguments["Metadata"] != metadata:
        lost.append("metadata that is not ASCII")
    if head.get("Expires"):
        arguments["Expires"] = head["Expires"].isoformat()
    elif head.get("ExpiresString"):
        lost.append("Expires header, which is no date")
    for what, read in (("tags", _tags), ("ACL", _grants)):
        try:
            arguments |= read(client, place)
        except client.exceptions.ClientError as error:
            if code_of(error) == "AccessDenied":
                lost.append(f"{what}, which may not be read")
            elif code_of(error) == "NoSuchKey" and what == "ACL" and "VersionId" in place:
                continue  # MinIO, which stores no ACL, looks at the latest version instead.
            elif code_of(error) not in UNSUPPORTED:
                raise
    return Properties(arguments, lost)


def chosen(arguments: dict[str, Json]) -> dict[str, Json]:
    """Return the properties that a writer has set, without those that a bucket's rules may."""
    return {name: value for name, value in arguments.items() if value and name not in _OF_STORAGE}


def code_of(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _tags(client: Any, place: dict[str, str]) -> dict[str, str]:
    tags = sorted((t["Key"], t["Value"]) for t in client.get_object_tagging(**place)["TagSet"])
    return {"Tagging": urlencode(tags, quote_via=quote)} if tags else {}


def _grants(client: Any, place: dict[str, str]) -> dict[str, str]:
    """Return an ACL as arguments. The default needs none, and a bucket without ACLs takes none."""
    acl, grantees = client.get_object_acl(**place), defaultdict[str, list[str]](list)
    for grant in (each for each in acl["Grants"] if each["Permission"] in _GRANTS):
        who = grant["Grantee"]
        named = [f'{word}="{who[key]}"' for key, word in _GRANTEES.items() if who.get(key)]
        grantees[_GRANTS[grant["Permission"]]] += named[:1]
    grants = {name: ", ".join(each) for name, each in grantees.items() if each}
    default = {"GrantFullControl": f'id="{acl.get("Owner", {}).get("ID")}"'}
    return {} if grants == default else grants
