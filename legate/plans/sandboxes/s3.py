"""A prefix of a bucket in S3 or a store like it. It plugs in as any package's type would."""

import mimetypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from legate.domain.errors import ConfigurationError, ConflictError
from legate.extras import missing_extra
from legate.plans import CopiedFiles, ResourceType

_KEPT_HEADERS = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
    *("Metadata", "ServerSideEncryption", "SSEKMSKeyId", "StorageClass"),
)


class Bucket(CopiedFiles):
    @classmethod
    def locate(cls, location: str) -> str:
        if not find_spec("boto3"):
            raise missing_extra("s3")
        if not (location.startswith("s3://") and location[5:].partition("/")[0]):
            raise ConfigurationError("give a location such as s3://bucket/prefix")
        return location.rstrip("/")

    def listing(self) -> Mapping[str, int]:
        start = self._object("")
        with self._client() as client:
            paginator = client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=start["Bucket"], Prefix=start["Key"])
            found = (each for page in pages for each in page.get("Contents", ()))
            files = (each for each in found if not each["Key"].endswith("/"))
            sizes = ((each["Key"].removeprefix(start["Key"]), each["Size"]) for each in files)
            copied = (each for each in sizes if not self.leaves_out(Path(each[0])))
            return dict(islice(copied, self.fields["max_files"] + 1))

    def download(self, path: str, target: Path) -> None:
        """Download an object, and keep its headers for when it is replaced or restored."""
        with self._client() as client, target.open("wb") as file:
            found = client.get_object(**self._object(path))
            file.writelines(found["Body"].iter_chunks(2**20))
        self._headers[path] = {name: found[name] for name in _KEPT_HEADERS if found.get(name)}

    def upload(self, path: str, source: Path) -> None:
        guessed = {"ContentType": mimetypes.guess_type(path)[0] or "application/octet-stream"}
        headers = self._headers.get(path) or (self.recall("deleted") or {}).get(path) or guessed
        with self._client() as client, source.open("rb") as file:
            client.put_object(**self._object(path), Body=file, **headers)

    def delete(self, path: str) -> None:
        self.remember("deleted", (self.recall("deleted") or {}) | {path: self._headers[path]})
        with self._client() as client:
            client.delete_object(**self._object(path))

    def _object(self, path: str) -> dict[str, str]:
        bucket, _, key = f"{self.location.removeprefix('s3://')}/{path}".partition("/")
        return {"Bucket": bucket, "Key": key}

    @cached_property
    def _headers(self) -> dict[str, dict[str, Any]]:
        return {}

    @cached_property
    def _connected(self) -> Any:
        """The S3 client. Without a credential, boto3 uses its default chain."""
        import boto3

        keys = self.credential()
        return boto3.client(
            "s3",
            endpoint_url=self.fields["endpoint_url"],
            region_name=self.fields["region"],
            aws_access_key_id=keys.get("username"),
            aws_secret_access_key=keys.get("password"),
        )

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield self._connected
        except (BotoCoreError, ClientError, ValueError) as error:
            raise ConflictError(f"{self.name} at {self.location}: {error}") from None


TYPE = ResourceType(
    "cloud.s3", ("files", "remote"), {"endpoint_url": None, "region": None}, sandbox=Bucket
)
