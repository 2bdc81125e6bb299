"""Workers on separate hosts, which share no scratch disk and read their tables from S3."""

import json
import subprocess
import sys

import pytest

from experiments import namespaces

# A process of its own, so that every thread of the S3 client starts inside the hub's namespace.
PROGRAM = """
import json, os
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
from experiments import namespaces

with namespaces.shaped_cluster(2) as hosts:
    import numpy as np, pyarrow as pa, s3fs, dxjoin as dx
    from moto.server import ThreadedMotoServer

    hosts.shape(1000)
    server = ThreadedMotoServer(namespaces.HUB_ADDRESS, 5000, verbose=False)
    server.start()
    s3 = {"key": "dummy", "secret": "dummy", "client_kwargs": {"region_name": "eu-west-1"},
          "endpoint_url": f"http://{namespaces.HUB_ADDRESS}:5000"}
    s3fs.S3FileSystem(**s3).mkdir("bucket")
    for name, step in (("a", 2), ("b", 3)):
        table = pa.table({"k": np.arange(60_000) * step, name: np.arange(60_000)})
        parts = dx.scan(table).options(partition_rows=15_000)
        parts.to_parquet(f"s3://bucket/{name}", storage_options=s3)
    a, b = (dx.scan(f"s3://bucket/{name}", storage_options=s3) for name in "ab")
    query = a.join(b, on="k", method="shuffle").options(memory_limit="2MB")
    run = query.to_parquet("s3://bucket/out", storage_options=s3)
    out = dx.scan("s3://bucket/out", storage_options=s3).agg(n="count(*)", a="sum(a)", b="sum(b)")
    totals = [int(value) for value in out.to_arrow().to_pylist()[0].values()]
    print(json.dumps([totals, run.bytes_sent, run.bytes_spilled]))
    server.stop()
"""


def test_a_join_spills_and_crosses_between_hosts():
    pytest.importorskip("moto")
    if obstacle := namespaces.obstacle():
        pytest.skip(obstacle)
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    totals, sent, spilled = json.loads(done.stdout.splitlines()[-1])
    assert totals == [20_000, 3 * sum(range(20_000)), 2 * sum(range(20_000))]
    assert sent > 0 and spilled > 0
