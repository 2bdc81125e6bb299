import pytest
from reading import load, read, scan, write

import dxjoin as dx
from dxjoin.errors import InputError, OutputError
from dxjoin.io import CsvSink, ParquetSink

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
