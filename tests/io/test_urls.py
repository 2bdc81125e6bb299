"""Web servers of every quality, on loopback, and the secrets in their URLs."""

import gzip
import io
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dxjoin as dx
from dxjoin.errors import DxjoinError
from dxjoin.io.places import redacted

pytest.importorskip("aiohttp")

TABLE = {"k": [1, 2, 3], "v": ["a", "b", "c"]}
SIGNATURE = "?sig=hunter2%2Fx%3D&v=a/b.txt"


def contents():
    pq.write_table(pa.table(TABLE), parquet := io.BytesIO())
    text = b"k,v\n1,a\n2,b\n3,c\n"
    return {
        "t.csv": text,
        "t.csv.gz": gzip.compress(text),
        "t.parquet": parquet.getvalue(),
        "download": parquet.getvalue(),
        "bad.parquet": b"PAR1 and no more",
    }


class Handler(BaseHTTPRequestHandler):
    """Serves /QUIRK/NAME, to signed GETs only."""

    files = contents()

    def do_GET(self):
        path, mark, query = self.path.partition("?")
        _, quirk, name = path.split("/")
        if mark + query != SIGNATURE or name == "forbidden.csv":
            return self.send_error(403)
        if name not in self.files:
            return self.send_error(404)
        body, headers, status = self.files[name], {}, 200
        if quirk == "ranges" and (asked := self.headers["Range"]):
            start, stop = map(int, re.findall("[0-9]+", asked))
            headers["Content-Range"] = f"bytes {start}-{min(stop, len(body) - 1)}/{len(body)}"
            body, status = body[start : stop + 1], 206
        if quirk == "gzip" or (quirk == "mislabelled" and name.endswith(".gz")):
            headers["Content-Encoding"] = "gzip"
            body = gzip.compress(body) if quirk == "gzip" else body
        if quirk != "no-length":
            headers["Content-Length"] = str(len(body))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://ann:hunter2@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("quirk", ["ranges", "no-ranges", "no-length", "gzip", "mislabelled"])
def test_any_server_gives_the_rows(site, quirk, both_paths):
    for name in ("t.csv", "t.csv.gz", "t.parquet", "download"):
        query = dx.scan(f"{site}/{quirk}/{name}{SIGNATURE}")
        assert query.to_arrow().to_pydict() == TABLE, name
        assert query.name == name.partition(".")[0]
    assert "hunter2" not in f"{query.explain()} {query!r}"


def test_workers_download_for_themselves(site, client):
    left, right = (dx.scan(f"{site}/{x}/t.parquet{SIGNATURE}") for x in ("no-length", "ranges"))
    assert left.join(right, on="k").count() == 3


def test_errors_tell_no_secret(site):
    names = ("missing.csv", "forbidden.csv", "bad.parquet")
    actions = [lambda name=name: dx.scan(f"{site}/ranges/{name}{SIGNATURE}") for name in names]
    actions += [lambda: dx.scan(TABLE).to_csv(f"{site}/ranges/t.csv{SIGNATURE}")]
    secret = "hunter" + "2"
    actions += [lambda: dx.scan(f"s3://key:{secret}/x@bucket/t")]
    for action in actions:
        with pytest.raises(DxjoinError, match=r"\*\*\*@") as caught:
            action()
        assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@host/t.csv?abc", "https://***@host/t.csv"),
        ("sftp://ann:p@ss@host:22/t", "sftp://***@host:22/t"),
        ("abfs://box@account.net/t?sv=1&sig=x", "abfs://box@account.net/t"),
        ("s3://bucket/day=?/a@b.csv", "s3://bucket/day=?/a@b.csv"),
        ("http://host:80/a@b.csv", "http://host:80/a@b.csv"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert redacted(f"Cannot read {url}: no.") == f"Cannot read {shown}: no."
