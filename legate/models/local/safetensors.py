"""Reads safetensors files a few rows at a time. numpy, and so their own library, lacks bfloat16."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MAX_HEADER_BYTES = 100_000_000
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Tensor:
    """Where a tensor lies in a file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path
    offset: int

    def rows(self) -> Iterator[NDArray[np.float32]]:
        """Yield the tensor's values, as matrices of whole rows."""
        width = self.shape[-1]
        height = math.prod(self.shape[:-1])
        step = max(1, _VALUES_AT_ONCE // width)
        with self.file.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, height, step):
                values = np.fromfile(file, _DTYPES[self.dtype], min(step, height - start) * width)
                if self.dtype == "BF16":  # the upper half of a float32
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                yield values.astype(np.float32, copy=False).reshape(-1, width)


def read_tensors(path: Path) -> Iterator[Tensor]:
    """Yield a file's tensors. Raises ValueError if it is damaged or they are not plain floats."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER_BYTES:
            raise ValueError(f"{path.name} is not a safetensors file")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (8 + length + offset for offset in entry["data_offsets"])
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"its tensor {name} has the type {entry['dtype']}")
        if end > path.stat().st_size:
            raise ValueError(f"{path.name} is cut short")
        yield Tensor(name, entry["dtype"], tuple(entry["shape"]), path, start)
