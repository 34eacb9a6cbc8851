"""Small files to attach, and what a model got of them."""

import base64
import random
import struct
import zlib

from legate import Attachment


def png(side=2, seed=0):
    """A real picture. Its pixels are noise, so it has three bytes for each."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    head = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = head, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


PHOTO = Attachment(png(), name="photo.png")
CHART = Attachment(png(seed=1), name="chart.png")
PDF = Attachment(b"%PDF-1.7\n\xe2\xe3 a bill", name="bill.pdf")
WAV = Attachment(b"RIFF\x24\0\0\0WAVEfmt \xff", name="call.wav")


def b64(attachment):
    return base64.b64encode(attachment.data).decode()


def shown(request):
    """The bytes of each file in a request."""
    return [each.data for message in request.messages for each in message.attachments]
