"""Paths and URLs: their file systems, and how to speak of them without giving secrets away.

Paths within a file system have forward slashes, on Windows too.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dxjoin.errors import DxjoinError, OptionError

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 64
_WEB = re.compile(r"https?://", re.I)
_SECRETS = (
    (re.compile(r"(?<=://)[^/\s:@]*:(?!\d+(?:/|$))[^\s?]*@"), "***@"),
    (re.compile(r"(https?://)[^/\s?]+@", re.I), r"\1***@"),
    (re.compile(r"""(https?://[^\s?]*|://[^\s?]*(?=\?\w+=))\?[^\s'"]*[^\s'".,:]""", re.I), r"\1"),
)


def locate(
    path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None
) -> tuple[AbstractFileSystem, str]:
    """The file system of a path or URL, and the absolute path within it."""
    text = os.fspath(path)
    if not text:
        raise OptionError("The path is empty. Give a file, a folder or a URL.")
    if "://" not in text:
        return LocalFileSystem(), slashed(os.path.abspath(os.path.expanduser(text)))
    scheme, _, rest = text.partition("://")
    # A cached listing would hide a file that changed.
    options = {"use_listings_cache": False, **(storage_options or {})}
    if scheme in ("s3", "s3a"):
        if re.match(r"[^/:]*:\S*@", rest):
            raise OptionError(
                f"{redacted(text)} has a key in it. Give that as "
                "storage_options={'key': ..., 'secret': ...}."
            )
        pool = {"max_pool_connections": _REQUESTS_AT_ONCE}
        options["config_kwargs"] = pool | options.get("config_kwargs", {})
    with explained(OptionError, f"Cannot use {scheme}:// URLs"):
        if _WEB.match(text):
            from dxjoin.io.web import open_web

            return open_web(text, options)
        fs, inner = url_to_fs(text, **options)
    return fs, inner.rstrip("/") or inner


def slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def is_web(path: str) -> bool:
    return _WEB.match(path) is not None


def is_bucket(fs: AbstractFileSystem) -> bool:
    """Whether it is an object store, which has no real folders and lists keys by prefix."""
    protocols = {fs.protocol} if isinstance(fs.protocol, str) else {*fs.protocol}
    return bool(protocols & {"s3", "gs", "abfs"})


def url_of(fs: AbstractFileSystem, path: str) -> str:
    """For people to read: it has no password and no signature."""
    return path if is_local(fs) else redacted(path if is_web(path) else fs.unstrip_protocol(path))


def redacted(text: str) -> str:
    """The text without the passwords and queries of its URLs."""
    for secret, replacement in _SECRETS:
        text = secret.sub(replacement, text)
    return text


def without_query(path: str) -> str:
    return re.split("[?#]", path)[0] if is_web(path) else path


def at_once(fs: AbstractFileSystem, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Each item's result. Requests to a server overlap, and none outlives a failure."""
    items = list(items)
    if is_local(fs) or len(items) < 2:
        return list(map(function, items))
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE if fs.async_impl else 1)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def short_listing(fs: AbstractFileSystem, folder: str) -> list[dict[str, Any]] | None:
    """An S3 folder's files and folders, if one request gives them all. `ls` cannot be stopped."""
    if not hasattr(fs, "call_s3"):
        return None
    bucket, _, key = folder.partition("/")
    try:
        page = fs.call_s3(
            "list_objects_v2", Bucket=bucket, Prefix=key and f"{key}/", Delimiter="/", **fs.req_kw
        )
    except (PermissionError, FileNotFoundError):
        return []
    if page.get("IsTruncated"):
        return None
    return [
        {"name": f"{bucket}/{x['Prefix'][:-1]}", "type": "directory", "size": 0}
        for x in page.get("CommonPrefixes", ())
    ] + [
        {"name": f"{bucket}/{x['Key']}", "type": "file", "size": x["Size"], "ETag": x.get("ETag")}
        for x in page.get("Contents", ())
        if not x["Key"].endswith("/")
    ]


@contextmanager
def explained(error_type: type[DxjoinError], doing: str) -> Iterator[None]:
    """Turns the many errors of file systems and decoders into one line."""
    try:
        yield
    except (DxjoinError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        message = redacted(f"{doing}: {cause.splitlines()[0].rstrip('.')}.")
        raise error_type(message) from (None if _tells_secrets(error) else error)


def _tells_secrets(error: BaseException | None) -> bool:
    """Whether a traceback would show one."""
    while error is not None and redacted(str(error)) == str(error):
        error = error.__cause__ or error.__context__
    return error is not None
