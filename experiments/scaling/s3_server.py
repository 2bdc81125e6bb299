"""An S3 server on loopback (moto, in a process of its own) that is slow to answer, and counts."""

import logging
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

BUCKET = "bucket"
_REGION = "eu-west-1"
_START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    port: int
    _counts: Any

    @property
    def storage_options(self) -> dict[str, Any]:
        return {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{self.port}",
            "client_kwargs": {"region_name": _REGION},
        }

    @property
    def polars_options(self) -> dict[str, str]:
        return {
            "aws_access_key_id": "dummy",
            "aws_secret_access_key": "dummy",
            "aws_region": _REGION,
            "aws_endpoint_url": f"http://127.0.0.1:{self.port}",
            "aws_allow_http": "true",
        }

    def arrow_file_system(self) -> Any:
        from pyarrow.fs import S3FileSystem

        endpoint = f"http://127.0.0.1:{self.port}"
        return S3FileSystem(
            access_key="dummy", secret_key="dummy", region=_REGION, endpoint_override=endpoint
        )

    def served(self) -> tuple[int, int]:
        """The requests, and the bytes of objects, since this was last asked."""
        with self._counts.get_lock():
            requests, size = self._counts
            self._counts[:] = 0, 0
        return requests, size


@contextmanager
def serving(delay: float) -> Iterator[Server]:
    """A server with an empty BUCKET, which waits so many seconds before each answer."""
    import s3fs

    context = multiprocessing.get_context("spawn")
    counts, (ours, theirs) = context.Array("q", 2), context.Pipe()
    process = context.Process(target=_serve, args=(delay, counts, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        if not ours.poll(_START_SECONDS):
            raise TimeoutError("The S3 server did not start.")
        server = Server(ours.recv(), counts)
        s3fs.S3FileSystem(**server.storage_options).mkdir(BUCKET)
        yield server
    finally:
        process.kill()
        process.join()


def _serve(delay: float, counts: Any, pipe: Any) -> None:
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    moto = create_backend_app("s3")

    def application(request: dict[str, Any], respond: Any) -> list[bytes]:
        time.sleep(delay)
        body = b"".join(moto(request, respond))
        is_object = request["REQUEST_METHOD"] == "GET" and "/" in request["PATH_INFO"].strip("/")
        with counts.get_lock():
            counts[:] = counts[0] + 1, counts[1] + len(body) * is_object
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    pipe.send(server.server_port)
    server.serve_forever()
