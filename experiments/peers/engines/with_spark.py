"""PySpark in local mode on loopback, with no web interface."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import gettempdir
from typing import Any

import psutil
from dask.system import CPU_COUNT
from pyspark.sql import SparkSession

from experiments.peers.engines import COMPRESSION, Result, Run, Unsupported
from experiments.peers.queries import Job, Joined, Tpch


@contextmanager
def start(limit: int | None) -> Iterator[Run]:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    heap = limit or psutil.virtual_memory().total // 3
    settings: dict[str, Any] = {
        "spark.master": f"local[{CPU_COUNT}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{heap // 2**20}m",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "OFF",
        "spark.local.dir": gettempdir(),
        "spark.sql.warehouse.dir": f"{gettempdir()}/warehouse",
        # The default of 200 is meant for a cluster, but helps when partitions must be small.
        "spark.sql.shuffle.partitions": 200 if limit else 4 * CPU_COUNT,
        "spark.sql.autoBroadcastJoinThreshold": heap // 128,
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as spark:

        def run(job: Job) -> Result:
            if not isinstance(job.query, Joined | Tpch):
                raise Unsupported("the query is in DuckDB's dialect")
            sql = job.query.sql
            for name, path in job.tables.items():
                spark.read.parquet(path).createOrReplaceTempView(name)
            if not job.output:
                return Result(spark.sql(sql).toArrow())
            spark.sql(sql).write.parquet(job.output, compression=COMPRESSION)
            return Result()

        yield run
