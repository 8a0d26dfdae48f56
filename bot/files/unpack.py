"""Reads a file's bytes, decompresses and decodes them. The first bytes tell the compression, not the name."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from bot.files.errors import FileError

MAX_BYTES, MAX_ROWS = 4 * 2**30, 50_000_000  # ten years of one-minute bars: 5.3 million rows, and about 350 MB
_BLOCK, _RATIO_SAMPLE, _MAX_RATIO = 2**22, 2**26, 2000
# Unicode and the code pages of Windows. A header is too short to tell them from a hundred rarer ones.
# Only with ASCII among them does the library prefer valid UTF-8 to the rest.
_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CODE_PAGES = ["gb18030", *(f"cp{page}" for page in (866, 874, 932, 949, 950, *range(1250, 1259)))]


def require_size(size: float = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        limit = f"{MAX_BYTES / 2**30:g} GiB unpacked, or {MAX_ROWS:,} rows"
        raise FileError(f"it is too large: the limit is {limit}; export fewer years, or longer bars")


def unpack(path: Path) -> memoryview:
    try:
        with path.open("rb") as file:
            require_size(size := path.stat().st_size)
            start = file.peek(4)
            if opener := next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None):
                return _drain(opener(file), file, size)
            # A pipe has no size. NumPy asks for huge pages, which fill several times faster than those of `read`.
            return np.fromfile(file, np.uint8).data if size else _drain(file, file, size)
    except (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or f"it cannot be unpacked ({error}); fetch it again"
        raise FileError(cause) from None


def decoded(data: memoryview) -> tuple[memoryview, str | None]:
    """Return the text in UTF-8, and the code page that was guessed if it was not Unicode."""
    if (text := from_bytes(bytes(data), cp_isolation=_UNICODE + _CODE_PAGES).best()) is None:
        raise FileError("it is not text, Parquet or Feather; export it as CSV in UTF-8")
    return memoryview(text.output()), text.encoding if text.encoding in _CODE_PAGES else None


def _drain(stream: IO[bytes], file: IO[bytes], size: int) -> memoryview:
    """Read the stream to its end. The whole size is projected as it goes, to refuse a file far too large early."""
    whole = io.BytesIO()
    while block := stream.read(_BLOCK):
        whole.write(block)
        require_size(whole.tell())
        if size and whole.tell() >= _RATIO_SAMPLE:
            require_size(size * (ratio := whole.tell() / file.tell()))
            if ratio > _MAX_RATIO:
                raise FileError(f"it unpacks to over {_MAX_RATIO:,} times its size, which no file of bars does")
    return whole.getbuffer()


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise FileError("it is a spreadsheet's workbook; save the sheet as CSV")
    names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    names = [name for name in names if not name.lower().endswith((".txt", ".md", ".html"))] or names  # notes beside it
    if len(names) != 1:
        raise FileError(f"the archive holds {len(names)} files; unpack it, and name the one to read")
    require_size(archive.getinfo(names[0]).file_size)
    return archive.open(names[0])


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"PK\x03\x04": _only_member,
}
