import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.asyn import sync_wrapper
from reading import load, read, scan, write

import dxjoin as dx
from dxjoin.errors import InputError, OutputError
from dxjoin.io import CsvSink, ParquetSink, partitioned
from dxjoin.io.output.folder import Folder
from dxjoin.io.places import locate

TABLE = {"k": list(range(20)), "v": ["a", "b"] * 10}


@pytest.fixture(scope="module")
def s3():
    """The options that reach a bucket on a loopback server, and its file system."""
    s3fs = pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        fs = s3fs.S3FileSystem(use_listings_cache=False, **options)
        fs.mkdir("bucket")
        yield {"storage_options": options}, fs
        server.stop()


@pytest.mark.parametrize(
    ("sink_type", "name"), [(ParquetSink, "t"), (ParquetSink, "t.parquet"), (CsvSink, "t.csv.gz")]
)
def test_write_read_and_overwrite(s3, sink_type, name):
    options, fs = s3
    url = f"s3://bucket/{name}-dir/{name}"
    write(sink_type, TABLE, url, rows=10, **options)
    source = scan(url, **options)
    assert read(source, rows=7).to_pydict() == TABLE
    with pytest.raises(OutputError, match="exists"):
        write(sink_type, TABLE, url, **options)
    with pytest.raises(OutputError, match="input"):
        write(sink_type, TABLE, url, inputs=source.paths, overwrite=True, **options)
    write(sink_type, {"k": [7], "v": ["z"]}, url, overwrite=True, **options)
    assert len(fs.find(f"bucket/{name}-dir")) == 1
    assert read(source.current()).to_pydict() == {"k": [7], "v": ["z"]}
    if source.kind == "parquet":
        with pytest.raises(InputError, match="changed or went missing"):
            read(source)


def test_partitions_patterns_and_missing_paths(s3):
    options, _ = s3
    write(ParquetSink, TABLE, "s3://bucket/hive/", partition_by="v", **options)
    assert load("s3://bucket/hive/*/*.parquet", **options)["v"] == sorted(TABLE["v"])
    with pytest.raises(InputError, match="s3://bucket/nothing does not exist"):
        scan("s3://bucket/nothing", **options)
    with pytest.raises(OutputError, match="bucket does not exist"):
        write(ParquetSink, TABLE, "s3://other/out", **options)


def test_a_join_from_and_to_the_bucket(s3):
    options, _ = s3
    dx.scan(TABLE).to_parquet("s3://bucket/left", **options)
    query = dx.scan("s3://bucket/left", **options).join({"k": [3, 4, 99]}, on="k")
    query.sort("k").to_csv("s3://bucket/joined.csv", **options)
    assert load("s3://bucket/joined.csv", **options) == {"k": [3, 4], "v": ["b", "a"]}


@pytest.fixture
def role(s3, monkeypatch):
    """Makes S3 refuse as it does a role that is limited to a prefix. Gives the requests made."""
    import s3fs

    call, requests = s3fs.S3FileSystem._call_s3, []

    def limit(prefix="", may_delete=True):
        def check(method, arguments):
            requests.append((method, key := arguments.get("Key", arguments.get("Prefix", ""))))
            if not key.startswith(prefix) or (method.startswith("delete") and not may_delete):
                raise PermissionError("Access Denied")

        async def limited(self, method, *more, **arguments):
            check(method, arguments)
            try:
                return await call(self, method, *more, **arguments)
            except FileNotFoundError:
                if prefix and method == "head_object":
                    raise PermissionError("Forbidden") from None
                raise

        monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", limited)
        monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", sync_wrapper(limited))
        return requests

    return limit


def test_a_role_limited_to_a_prefix(s3, role):
    options, _ = s3
    role("team/")
    write(ParquetSink, TABLE, "s3://bucket/team/", partition_by="v", **options)
    assert sorted(load("s3://bucket/team", **options)["k"]) == TABLE["k"]
    assert len(load("s3://bucket/team/v=?/*.parquet", **options)["k"]) == 20
    write(CsvSink, TABLE, "s3://bucket/team/more/t.csv", **options)
    assert load("s3://bucket/team/more/t.csv", **options) == TABLE
    with pytest.raises(OutputError, match="Access Denied"):
        write(ParquetSink, TABLE, "s3://bucket/theirs/", **options)


def test_a_role_that_may_not_delete_changes_nothing_or_adds(s3, role):
    options, _ = s3
    url, new = "s3://bucket/kept", {"k": [99], "v": ["a"]}
    role(may_delete=False)
    write(ParquetSink, TABLE, url, partition_by="v", **options)
    for overwrite in (True, "partitions"):
        with pytest.raises(OutputError, match="deleting its files is not permitted"):
            write(ParquetSink, new, url, partition_by="v", overwrite=overwrite, **options)
    write(ParquetSink, new, url, partition_by="v", append=True, **options)
    assert sorted(load(url, **options)["k"]) == [*TABLE["k"], 99]


@pytest.mark.parametrize("slash", ["/", ""])
def test_folder_markers(s3, slash):
    options, fs = s3
    folder = f"marked{len(slash)}"
    fs.call_s3("put_object", Bucket="bucket", Key=f"{folder}{slash}")
    write(ParquetSink, TABLE, f"s3://bucket/{folder}", partition_by="v", **options)
    fs.call_s3("put_object", Bucket="bucket", Key=f"{folder}/v=a{slash}")
    for url in (
        f"s3://bucket/{folder}",
        f"s3://bucket/{folder}/*/*",
        f"s3://bucket/{folder}/**/*.parquet",
    ):
        assert sorted(load(url, **options)["k"]) == TABLE["k"]
    write(ParquetSink, {"k": [7]}, f"s3://bucket/{folder}", overwrite=True, **options)
    assert load(f"s3://bucket/{folder}", **options) == {"k": [7]}


def test_writers_race_in_a_bucket(s3):
    options, fs = s3

    def outcomes(name, **mode):
        def put(n):
            write(ParquetSink, {"k": [n, n]}, f"s3://bucket/{name}", rows=1, **mode, **options)

        with ThreadPoolExecutor(2) as pool:
            return [x.exception() for x in [pool.submit(put, n) for n in range(2)]]

    assert outcomes("appended", append=True) == [None, None]
    assert sorted(load("s3://bucket/appended", **options)["k"]) == [0, 0, 1, 1]
    assert len(fs.find("bucket/appended")) == 4
    errors = outcomes("created")
    assert errors.count(None) == 1
    assert load("s3://bucket/created", **options)["k"] == [errors.index(None)] * 2


def test_a_logged_table_in_a_bucket(s3):
    options, fs = s3
    write(ParquetSink, TABLE, "s3://bucket/lake/t", partition_by="v", **options)
    fs.pipe_file("bucket/lake/t/_delta_log/0.json", b"{}")
    for path in ("lake", "lake/t/v=a", "lake/t/*/*.parquet"):
        with pytest.raises(InputError, match="s3://bucket/lake/t is a Delta table"):
            scan(f"s3://bucket/{path}", **options)
    with pytest.raises(OutputError, match="Delta table"):
        write(ParquetSink, TABLE, "s3://bucket/lake/t/v=a", overwrite=True, **options)


def test_listing_takes_few_requests(s3, role):
    options, _ = s3
    write(ParquetSink, TABLE, "s3://bucket/days", partition_by="k", **options)
    requests = role()

    def listed():
        return {x[1] for _, key in requests if (x := re.fullmatch("days/(k=[0-9]+)/", key))}

    assert load("s3://bucket/days/k=1[01]/*.parquet", **options)["k"] == [10, 11]
    assert listed() == {"k=10", "k=11"}
    requests.clear()
    assert scan("s3://bucket/days", **options).rows() == 20
    assert not listed()
    write(ParquetSink, TABLE, "s3://bucket/flat", **options)
    requests.clear()
    scan("s3://bucket/flat", **options).current()
    assert sorted(key for verb, key in requests if verb != "get_object") == ["", "flat/", "flat/"]


def test_a_filter_on_folders_spares_the_others_of_a_large_table(s3, role, monkeypatch):
    options, fs = s3
    monkeypatch.setattr(partitioned, "_LEAST_FILES", 0)
    monkeypatch.setattr(partitioned, "_SAMPLED_FILES", 2)
    table = {"y": [1, 1, 2, 2, 3, 3], "m": ["a", "b"] * 3, "v": range(6)}
    write(ParquetSink, table, "s3://bucket/large", partition_by=["y", "m"], **options)
    requests = role()

    def touched():
        found = {x[1] for _, key in requests if (x := re.match("large/(y=./(m=.)?)", key))}
        requests.clear()
        return found

    query = dx.scan("s3://bucket/large", **options)
    assert touched() == {"y=1/m=a", "y=3/m=b"}
    assert query.filter("y in (2, 7) and m = 'b'").to_arrow().to_pydict() == {
        "v": [3], "y": [2], "m": ["b"],
    }  # fmt: skip
    assert touched() == {"y=2/", "y=2/m=b"}
    assert query.filter("y = 9").count() == 0
    assert query.filter("y = 1").join(query.filter("y > 1 or v = 0"), on="m").count() == 5

    with fs.open("bucket/large/y=2/m=c/odd.parquet", "wb") as file:
        pq.write_table(pa.table({"w": ["new"]}), file)
    assert query.filter("y = 1").count() == 2
    with pytest.raises(InputError, match=r"'w' is VARCHAR in .*odd.parquet, but missing"):
        query.count()
    named = dx.scan("s3://bucket/large", types={"w": "varchar"}, **options)
    assert named.filter("w = 'new'").to_arrow().to_pylist() == [
        {"v": None, "w": "new", "y": 2, "m": "c"}
    ]


@pytest.mark.parametrize("step", ["copying", "removing"])
def test_a_writer_that_dies_in_a_bucket(s3, monkeypatch, step):
    options, fs = s3
    url, old = f"s3://bucket/{step}", {"v": [0, 0], "k": [1, 2]}
    write(ParquetSink, old, url, partition_by="k", **options)
    method = "cp_file" if step == "copying" else "rm_file"
    original = getattr(fs, method)

    def dying(*paths):
        if "k=2/part" in paths[-1]:
            raise SystemExit
        original(*paths)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(locate(url, options["storage_options"])[0], method, dying)
        patch.setattr(Folder, "recover", lambda _: None)
        write(
            ParquetSink,
            old | {"v": [1, 1]},
            url,
            partition_by="k",
            overwrite="partitions",
            **options,
        )
    kept = [0, 0] if step == "copying" else [1, 1]
    assert load(url, **options)["v"] == kept
    write(ParquetSink, {"v": [2], "k": [3]}, url, partition_by="k", append=True, **options)
    assert load(f"{url}/*/*.parquet", **options)["v"] == [*kept, 2]
    assert len(fs.find(url)) == 3
