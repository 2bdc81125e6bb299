"""Files on web servers. One that does not serve ranges has its file downloaded, once a process."""

import gzip
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote

from fsspec.implementations.http import HTTPFileSystem

from dxjoin.io.places import without_query

_CHUNK_BYTES = 2**20
_KEPT_DOWNLOADS = 256


def open_web(url: str, options: Mapping[str, Any]) -> tuple["WebFileSystem", str]:
    # A range of a body that is compressed on the fly would mean nothing.
    headers = {"Accept-Encoding": "identity", **options.get("headers", {})}
    # Quoting a signed URL in another way would break its signature.
    fs = WebFileSystem(**{**options, "headers": headers, "encoded": True})
    return fs, quote(url, safe="%/:=&?~#+!$,;'@()*[]")


@dataclass(frozen=True)
class _Download:
    path: str
    info: dict[str, Any]

    def __post_init__(self) -> None:
        weakref.finalize(self, _remove, self.path)


class WebFileSystem(HTTPFileSystem):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._ranged: set[str] = set()
        self._downloads: dict[str, _Download] = {}

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        """It asks with GET, the only verb that a signed URL allows."""
        session = await self.set_session()
        request = {**self.kwargs, "headers": {**self.kwargs["headers"], "Range": "bytes=0-0"}}
        async with session.get(self.encode_url(url), **request) as response:
            if response.status not in (206, 416):
                return await self._download(url, response)
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            if size.isdigit() and not _is_encoded(response):
                self._ranged.add(url)
                self._downloads.pop(url, None)
                return {"name": url, "type": "file", "size": int(size), "ETag": _version(response)}
        async with session.get(self.encode_url(url), **self.kwargs) as response:
            return await self._download(url, response)

    async def _download(self, url: str, response: Any) -> dict[str, Any]:
        self._raise_not_found_for_status(response, url)
        self._ranged.discard(url)
        version, earlier = _version(response), self._downloads.get(url)
        if earlier and version and earlier.info["ETag"] == version:
            return earlier.info
        descriptor, path = tempfile.mkstemp(prefix="dxjoin-download-")
        download = _Download(path, {"name": url, "type": "file"})
        checksum = 0
        with open(descriptor, "w+b") as file:
            async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
            if _is_encoded(response) and without_query(url).lower().endswith(".gz"):
                _pack_again(file)
        download.info.update(size=os.path.getsize(path), ETag=version or str(checksum))
        self._downloads[url] = download
        if len(self._downloads) > _KEPT_DOWNLOADS:
            del self._downloads[next(iter(self._downloads))]
        return download.info

    def downloaded(self, url: str) -> dict[str, Any] | None:
        """What `info` said of this process's copy, if it has one."""
        return self._downloads[url].info if url in self._downloads else None

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **settings: Any
    ) -> bytes:
        if url not in self._ranged and url not in self._downloads:
            await self._info(url)
        if (download := self._downloads.get(url)) is None:
            return await super()._cat_file(url, start, end, **settings)
        start, end, _ = slice(start, end).indices(download.info["size"])
        with open(download.path, "rb") as file:
            file.seek(start)
            return file.read(max(end - start, 0))

    def _open(self, path: str, mode: str = "rb", **settings: Any) -> Any:
        if mode == "rb" and path not in self._ranged and path not in self._downloads:
            self.info(path)
        if mode == "rb" and (download := self._downloads.get(path)):
            return open(download.path, "rb")
        return super()._open(path, mode, **settings)


def _version(response: Any) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")


def _is_encoded(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _pack_again(file: IO[bytes]) -> None:
    """Some servers call a .gz file's own compression an encoding, which the client then undoes."""
    file.seek(0)
    if file.read(2) == b"\x1f\x8b":
        return
    with tempfile.TemporaryFile() as packed:
        file.seek(0)
        with gzip.GzipFile("", "wb", 1, packed, mtime=0) as packer:
            shutil.copyfileobj(file, packer)
        packed.seek(0)
        file.seek(0)
        shutil.copyfileobj(packed, file)
        file.truncate()


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
