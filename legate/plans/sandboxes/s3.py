"""A prefix of a bucket in S3 or a store like it. Each write is on condition of an ETag."""

import mimetypes
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.values import Json, digest
from legate.extras import missing_extra
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import ResourceType, some
from legate.plans.sandboxes.copies import PLAIN, Store
from legate.plans.sandboxes.disk import sha256
from legate.plans.sandboxes.files import format1
from legate.plans.sandboxes.files.s3_objects import (
    UNSUPPORTED,
    Properties,
    chosen,
    code_of,
    properties_of,
)
from legate.plans.sandboxes.trees import Changes, Entry, Tree, quoted

_MISSING = ("404", "NoSuchKey")
_DENIED = ("403", "AccessDenied")
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", *_MISSING)


class Bucket(Store):
    @classmethod
    def locate(cls, location: str) -> str:
        if not find_spec("boto3"):
            raise missing_extra("s3")
        if not (location.startswith("s3://") and location[5:].partition("/")[0]):
            raise ConfigurationError("give a location such as s3://bucket/prefix")
        return location.rstrip("/")

    def listing(self) -> Mapping[str, int]:
        copied = (each for each in self._listed("") if not self.leaves_out(Path(each[0])))
        return dict(islice(copied, self.fields["max_files"] + 1))

    def diff(self, prefix: str) -> tuple[str, str]:
        """Return the diff, after lines that say which objects get whose properties."""
        (diff, token), changes = super().diff(prefix), self._changes()
        self.remember("final", _losses(found := self._properties_in(changes)))
        origins = trees.origins(changes)
        sources = {source for each in origins.values() for source in each}
        deletes = any(not new and name not in sources for name, (_, new) in changes.items())
        notes = []
        for name, (old, _) in changes.items():
            if name in origins:
                source = quoted(prefix + origins[name][0])
                notes.append(f"{quoted(prefix + name)} gets the tags, ACL and headers of {source}")
            elif deletes and not old:
                notes.append(
                    f"{quoted(prefix + name)} gets no deleted object's tags, ACL or headers"
                )
        if blind := [quoted(prefix + n) for n in found if self._hides_late_changes(n, found[n])]:
            notes.append(
                f"no old version of {some(blind)} can be read, so a tag or an ACL that is set "
                "during the write itself cannot be seen or kept"
            )
        return "".join(f"# {note}\n" for note in notes) + diff, token

    def final(self) -> Sequence[str]:
        return tuple(self.recall("final") or ())

    def _real(self, names: Iterable[str], digest: Callable[[Path], str]) -> Tree:
        fetched = ((name, self._fetch(name, digest)) for name in names)
        return {name: entry for name, entry in fetched if entry}

    def _in_the_way(self, name: str, changes: Changes) -> list[str]:
        """Return the keys above or under a new one, as some stores then hide one of the two."""
        above = (key for key in trees.folders_of([name]) if key not in changes and self._head(key))
        under = (key for key, _ in self._listed(f"{name}/") if key not in changes)
        return [*above, *islice(under, 1)]

    def _check_writable(self, changes: Changes, back: bool) -> None:
        super()._check_writable(changes, back)
        found = self._properties_in(changes)
        self._check_properties(found)
        for name, sources in () if back else trees.origins(changes).items():
            known = [found[source] for source in sources if source in found]
            if any(each != known[0] for each in known):
                raise ConflictError(
                    f"{name} may be a move of any of {some(sources)}, whose tags, ACL or headers "
                    "differ; move them in separate plans"
                )

    def _has_later_properties(self, name: str, entry: Entry, origin: str) -> bool:
        if not (head := self._head(name)):
            return False
        now = self._properties(name, head)
        given = self.recall(_record(origin, entry)) if origin else None
        guessed = {"ContentType": now.arguments.get("ContentType")}
        return not now.barred and chosen(now.arguments) != chosen(given or guessed)

    def _prepare(self, changes: Changes) -> None:
        """Remember the properties of moved objects, which may be written after their new names."""
        sources = {each[0] for each in trees.origins(changes).values()}
        for name, properties in self._properties_in({n: changes[n] for n in sources}).items():
            if old := changes[name][0]:
                self.remember(_record(name, old), properties.arguments)

    def _lost(self) -> list[str]:
        written = tuple(f"{quoted(name)} loses " for name in self._applied())
        return [loss for loss in self.final() if loss.startswith(written)]

    def _replace(self, name: str, old: Entry | None, new: Entry | None, origin: str) -> bool:
        kept = self.recall(_record(origin, new)) if new and origin else None
        if not old:
            assert new
            kept = kept or format1.headers(self, origin)
            guessed = {"ContentType": mimetypes.guess_type(name)[0] or "application/octet-stream"}
            return self._put(name, new, (kept or guessed) | {"IfNoneMatch": "*"})
        if not (head := self._head(name)) or self._entry(name, head["ETag"]) != old:
            return False
        properties = self._properties(name, head)
        self._check_properties({name: properties})
        if is_recorded := bool(origin or not new):
            self.remember(_record(name, old), properties.arguments)
        # Some stores ignore the condition on a delete, or on an object that has been deleted.
        if (self._head(name) or {}).get("ETag") != head["ETag"]:
            return False
        if new:
            arguments = (kept or properties.arguments) | {"IfMatch": head["ETag"]}
            is_written = self._put(name, new, arguments)
        else:
            is_written = self._delete(name, head["ETag"])
        late = self._of_version(name, head, properties) if is_written else None
        if late and late != properties:
            if is_recorded:
                self.remember(_record(name, old), late.arguments)
            if new and not kept:
                self._mend(name, new, late)
        return is_written

    def _of_version(self, name: str, head: dict[str, Any], read: Properties) -> Properties | None:
        """Read properties again from the object's version, if one is kept and may be read.

        No ETag covers tags or an ACL, so only that shows a change that came during the write.
        """
        if (version := head.get("VersionId", "null")) == "null":
            return None
        with self._client() as client:
            found = properties_of(client, self._object(name) | {"VersionId": version}, head)
        return found if found.lost == read.lost else None

    def _hides_late_changes(self, name: str, read: Properties) -> bool:
        return bool((head := self._head(name)) and not self._of_version(name, head, read))

    def _mend(self, name: str, entry: Entry, properties: Properties) -> None:
        """Write an object again with these properties, unless another has written it since."""
        if (head := self._head(name)) and self._entry(name, head["ETag"]) == entry:
            self._put(name, entry, properties.arguments | {"IfMatch": head["ETag"]})

    def _put(self, name: str, entry: Entry, arguments: dict[str, Json]) -> bool:
        with self._client() as client, self._blobs[entry.content].open("rb") as file:
            try:
                client.put_object(**self._object(name), Body=file, **arguments)
            except client.exceptions.ClientError as error:
                if code_of(error) not in _CONDITION_FAILED:
                    raise
                # If an answer was lost, boto3's second try has met its first.
                retried = error.response["ResponseMetadata"].get("RetryAttempts")
                return bool(retried) and self._fetch(name, sha256) == entry
        return True

    def _delete(self, name: str, etag: str) -> bool:
        with self._client() as client:
            try:
                client.delete_object(**self._object(name), IfMatch=etag)
            except client.exceptions.ClientError as error:
                if code_of(error) in _CONDITION_FAILED:
                    return code_of(error) in _MISSING
                if code_of(error) not in UNSUPPORTED:
                    raise
                client.delete_object(**self._object(name))
        return True

    def _check_properties(self, found: Mapping[str, Properties]) -> None:
        if barred := [f"{name} {each.barred}" for name, each in found.items() if each.barred]:
            raise ConflictError(f"{self.name} cannot be changed: {some(barred)}")
        losses = _losses({name: each for name, each in found.items() if name not in self._created})
        if unseen := [loss for loss in losses if loss not in self.final()]:
            raise ConflictError(
                f"{some(unseen)}, and the review did not say so; before an apply, "
                f"`legate plan rebase {self._around.plan}` makes a new diff"
            )

    def _properties_in(self, changes: Changes) -> dict[str, Properties]:
        """Return the properties of the objects that these changes replace or delete."""
        heads = ((name, self._head(name)) for name, (old, _) in changes.items() if old)
        return {name: self._properties(name, head) for name, head in heads if head}

    def _properties(self, name: str, head: dict[str, Any]) -> Properties:
        with self._client() as client:
            return properties_of(client, self._object(name), head)

    def _listed(self, folder: str) -> Iterator[tuple[str, int]]:
        """Yield the path and size of each object whose path begins with `folder`."""
        start = self._object("")
        with self._client() as client:
            paginator = client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=start["Bucket"], Prefix=start["Key"] + folder):
                files = (each for each in page.get("Contents", ()) if not each["Key"].endswith("/"))
                yield from (
                    (each["Key"].removeprefix(start["Key"]), each["Size"]) for each in files
                )

    def _entry(self, name: str, etag: str) -> Entry | None:
        """Return an object's entry, or None if it no longer has this ETag."""
        if (name, etag) not in self._fetched:
            self._fetch(name, sha256)
        return self._fetched.get((name, etag))

    def _fetch(self, name: str, digest: Callable[[Path], str]) -> Entry | None:
        if not (found := self._ask("get_object", name)):
            return None
        with self._client(), self._scratch() as path:
            with path.open("wb") as file:
                file.writelines(found["Body"].iter_chunks(2**20))
            self._fetched[name, found["ETag"]] = entry = Entry(digest(path), PLAIN)
        return entry

    def _head(self, name: str) -> dict[str, Any] | None:
        return self._ask("head_object", name)

    def _ask(self, operation: str, name: str) -> dict[str, Any] | None:
        """Make a request about an object. Returns None if there is no such object."""
        with self._client() as client:
            try:
                return dict(getattr(client, operation)(**self._object(name)))
            except client.exceptions.ClientError as error:
                if code_of(error) in _DENIED:  # Amazon says so of a missing key, to some roles.
                    if name in dict(islice(self._listed(name), 1)):
                        raise
                elif code_of(error) not in _MISSING:
                    raise
        return None

    def _object(self, path: str) -> dict[str, str]:
        bucket, _, key = f"{self.location.removeprefix('s3://')}/{path}".partition("/")
        return {"Bucket": bucket, "Key": key}

    @cached_property
    def _created(self) -> set[str]:
        """The objects that the plan makes, which have nothing to lose when it is taken back."""
        changes = self._changes() if self.work.exists() else self._applied()
        return {name for name, (old, _) in changes.items() if not old}

    @cached_property
    def _fetched(self) -> dict[tuple[str, str], Entry]:
        """The entries of the objects that have been read, by path and ETag."""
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


def _losses(found: Mapping[str, Properties]) -> list[str]:
    return [f"{quoted(name)} loses its {what}" for name in found for what in found[name].lost]


def _record(name: str, entry: Entry) -> str:
    """Return the key under which a deleted object's properties are remembered."""
    return f"deleted-{digest([name, entry.content])}"


TYPE = ResourceType(
    "cloud.s3", ("files", "remote"), {"endpoint_url": None, "region": None}, sandbox=Bucket
)
