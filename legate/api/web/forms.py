"""Read the fields of a submitted form."""

import json
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import FormData, UploadFile

from legate.application.results import ExactId
from legate.domain.attachments import MAX_FILE_BYTES, Attachment
from legate.domain.errors import ConfigurationError
from legate.domain.values import Json


class Fields:
    """A form's fields. A missing one reads as empty."""

    def __init__(self, form: FormData) -> None:
        self.form = form

    def __getitem__(self, name: str) -> str:
        return self.text(name).strip()

    def text(self, name: str) -> str:
        """A field unstripped, with the browser's CRLF line ends turned back into LF."""
        return next(iter(self.all(name)), "").replace("\r\n", "\n")

    def all(self, name: str) -> list[str]:
        return [value for value in self.form.getlist(name) if isinstance(value, str)]

    def attachments(self, name: str) -> list[Attachment]:
        """The chosen files. A browser only guesses a type, so content and name decide it."""
        chosen = (each for each in self.form.getlist(name) if isinstance(each, UploadFile))
        return [
            Attachment(each.file.read(MAX_FILE_BYTES + 1), name=each.filename)
            for each in chosen
            if each.filename  # With none chosen, a browser sends one without a name.
        ]

    def id(self, name: str = "id") -> ExactId:
        return ExactId(self.text(name))

    def integer(self, name: str) -> int:
        try:
            return int(self[name])
        except ValueError:
            raise ConfigurationError(f"{name} is a whole number, not {self[name][:40]!r}") from None

    def json(self, name: str, what: str) -> Json:
        try:
            return json.loads(self[name])
        except (ValueError, RecursionError) as error:
            fault = f"{what} is not JSON ({error}); text needs double quotes"
            raise ConfigurationError(fault) from None


async def _fields(request: Request) -> Fields:
    return Fields(await request.form())


FormFields = Annotated[Fields, Depends(_fields)]
