import base64
import copy
import io
from pathlib import Path

import pytest

from legate import Attachment, ConfigurationError, Message
from legate.domain.attachments import MAX_FILE_BYTES, checked, from_base64
from tests.files import PDF, PHOTO, WAV, png


@pytest.mark.parametrize(
    ("data", "given", "name", "expected"),
    [
        (png(), None, None, "image/png"),
        (png(), None, "misnamed.txt", "image/png"),
        (png(), "image/jpeg", None, "image/png"),
        (png(), "application/octet-stream", None, "image/png"),
        (b"\xff\xd8\xff\xe0", "IMAGE/JPG", None, "image/jpeg"),
        (PDF.data, None, None, "application/pdf"),
        (WAV.data, "audio/x-wav", None, "audio/wav"),
        (b"ID3,name", None, "people.CSV", "text/csv"),
        (b"a,b", "application/vnd.ms-excel", "people.csv", "text/csv"),
        (png(), "binary/octet-stream", None, "image/png"),
        (b"\0\0\0\x18ftypheic", None, "IMG_1.JPG", "image/heic"),
        (b"\xff\xd8\xff\xe0", "image/heic", None, "image/jpeg"),
        (b"<svg/>", None, "logo.svg", "image/svg+xml"),
        ("Größe".encode(), None, "Dockerfile", "text/plain"),
        (b"a", "text/markdown; charset=utf-8", None, "text/markdown"),
        (b"\0\xfe", None, "core.dump", "application/octet-stream"),
    ],
)
def test_the_type_comes_from_the_content_the_sender_or_the_name(data, given, name, expected):
    assert Attachment(data, given, name).media_type == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("photo.png",), r"not str; give Path\(...\)"),
        ((Path("gone.png"),), "gone.png cannot be attached: No such file"),
        ((Path(),), "cannot be attached: Is a directory"),
        ((b"", None, "a.txt"), "'a.txt' is empty"),
        ((7,), "bytes or a Path, not int"),
        ((None,), "bytes or a Path, not NoneType"),
        ((io.BytesIO(b"a"),), "bytes or a Path, not BytesIO"),
        ((b"a", "png"), "like 'image/png', not 'png'"),
        ((b"a", "text/plain\r\nX: y"), "like 'image/png'"),
        ((b"a", None, 7), "name is text, not int"),
        ((PDF.data, "image/png"), "application/pdf by its content, and not image/png"),
        ((b"\0\xfe",), "give its media_type"),
        (("Größe".encode("latin-1"), None, "a.csv"), "not in UTF-8"),
    ],
)
def test_a_bad_attachment_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Attachment(*arguments)


def test_a_file_is_read_once_and_gives_its_name():
    (file := Path("photo.png")).write_bytes(PHOTO.data)
    attachment = Attachment(file)
    file.unlink()
    assert (attachment, attachment.data, attachment.size) == (PHOTO, PHOTO.data, len(png()))
    message = copy.deepcopy(Message(role="user", attachments=(attachment,)))
    assert message.attachments[0].data == PHOTO.data


def test_a_file_past_32_mb_is_not_read():
    with (file := Path("huge.pdf")).open("wb") as opened:
        opened.truncate(2**40)
    with pytest.raises(ConfigurationError, match=r"'huge\.pdf' is larger than 32 MB"):
        Attachment(file)
    with pytest.raises(ConfigurationError, match="larger than 32 MB"):
        from_base64("!" * (MAX_FILE_BYTES * 4 // 3 + 4))


def test_a_name_is_one_bounded_line_without_folders():
    assert Attachment(b"a", name="C:\\me/../a\nb\u202e\ud800.txt").name == "a b  .txt"
    assert Attachment(b"a", name="x" * 9999 + ".md").name == "x" * 252 + ".md"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (PHOTO, "must be a list, not Attachment"),
        ([Path("a.png")], "must be an Attachment, not PosixPath"),
        ([PHOTO] * 101, "at most 100"),
        ([PHOTO.model_copy(update={"size": MAX_FILE_BYTES})] * 3, "64 MB together"),
    ],
)
def test_a_message_has_limits(given, cause):
    with pytest.raises(ConfigurationError, match=cause):
        checked(given)


def test_base64_may_be_wrapped_in_lines():
    assert from_base64(base64.encodebytes(PHOTO.data).decode()).data == PHOTO.data
