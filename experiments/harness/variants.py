"""The variants that experiments compare: dxjoin under given options, and plain `dd.merge`."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import dxjoin as dx
import generators
from dxjoin import thresholds
from dxjoin.options import METHODS
from experiments.design import Case, Trial, Variant
from experiments.harness import folder, own_code
from reports.questions import DD_MERGE

_RUN_FIELDS = (
    "planning_seconds",
    "phases",
    "predicted_seconds",
    "predicted_bytes_sent",
    "bytes_read",
    "bytes_sent",
    "bytes_shuffled",
    "bytes_spilled",
    "intermediate_rows",
    "peak_held_bytes",
    "tasks",
)


def natural_join(tables: Mapping[str, str]) -> Any:
    """The tables joined in the order given, each on the columns that it shares with the earlier."""

    def join(left: Any, right: Any) -> Any:
        return left.join(right, on=[n for n in right.schema.names if n in left.schema.names])

    return reduce(join, [dx.scan(path, name=name) for name, path in tables.items()])


def engine(
    name: str, query: Callable[[Mapping[str, str]], Any] = natural_join, **options: Any
) -> Variant:
    """dxjoin under these options. `method`, `order` and `estimates` may be "module:name"."""
    loaded = {option: own_code.load(option, value) for option, value in options.items()}

    def run(trial: Trial) -> dict[str, Any]:
        return measure(query(trial.tables).options(seed=trial.seed, **loaded), trial)

    return Variant(name, run, options)


def measure(query: Any, trial: Trial) -> dict[str, Any]:
    """Writes a query's result, and returns its Run as fields of a record."""
    run = query.to_parquet(trial.output)
    return {name: getattr(run, name) for name in _RUN_FIELDS} | {"plan": run.plan.to_dict()}


def dd_merge() -> Variant:
    """What a Dask user would write, with Dask's default settings."""

    def run(trial: Trial) -> dict[str, Any]:
        import dask.dataframe as dd

        frames = [dd.read_parquet(path) for path in trial.tables.values()]
        reduce(dd.merge, frames).to_parquet(trial.output, write_index=False)
        return {}

    return Variant(DD_MERGE, run, {"method": DD_MERGE})


def warm_up(client: Any, scratch: str, cases: Sequence[Case]) -> None:
    """Compiles and imports in every process, so that no variant's first run pays for it."""
    from dxjoin import execution

    if not all(map(_tiny, cases)):
        # This process goes first, so that the workers find its compiled kernels in the cache.
        execution.warm_up()
        if client:
            client.run(execution.warm_up)
    used = [variant for case in cases for variant in case.variants]
    rehearsal = [engine(method, method=method) for method in METHODS]
    rehearsal.append(engine("auto", reduce=True))
    if any(variant.settings.get("bloom_filter") == "pybloom" for variant in used):
        rehearsal.append(engine("pybloom", method="bloom", bloom_filter="pybloom"))
    if any(variant.name == DD_MERGE for variant in used):
        rehearsal.append(dd_merge())
        if client:
            client.run(_import_dataframes)
    _rehearse(rehearsal, generators.chain(3, keys=100), scratch)
    grouping = [case for case in cases if isinstance(case.dataset, generators.Groups)]
    if grouping:
        _rehearse(grouping[0].variants, generators.Groups(1000, 100), scratch)


def _tiny(case: Case) -> bool:
    """Such a case needs few kernels, and the rehearsal compiles those."""
    if case.dataset is None:
        return False
    return max(case.dataset.result_rows, *case.dataset.table_rows.values()) < thresholds.KERNEL_ROWS


def _rehearse(chosen: Sequence[Variant], dataset: generators.Dataset, scratch: str) -> None:
    directory = f"{scratch}/rehearsal"
    tables = generators.write(dataset, directory, file_rows=200).paths
    for number, variant in enumerate(chosen):
        # A variant that fails here fails again in the sweep, which records why and goes on.
        with suppress(Exception):
            variant.run(Trial(tables, f"{directory}/output-{number}", 0))
    folder.remove(directory)


def _import_dataframes() -> None:
    importlib.import_module("dask.dataframe")
