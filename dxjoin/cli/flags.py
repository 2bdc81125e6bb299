"""The groups of flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click


class FlagGroup:
    """A decorator that adds flags to a command, and picks their values out again."""

    def __init__(self, *flags: click.Option) -> None:
        self.flags = flags

    def __call__(self, command: click.Command) -> click.Command:
        command.params.extend(self.flags)
        return command

    def given(self, values: dict[str, Any]) -> dict[str, Any]:
        """The flags that were set. The others keep the library's defaults."""
        names = (str(flag.name) for flag in self.flags)
        return {name: values[name] for name in names if values[name] not in (None, ())}


def _flag(names: str, metavar: str | None, help: str, **settings: Any) -> click.Option:
    return click.Option(names.split(), metavar=metavar, help=help, default=None, **settings)


def _switch(names: str, help: str) -> click.Option:
    return _flag(names, None, help, is_flag=True)


def _parsed(parse: Callable[[Any], Any]) -> Callable[[Any, Any, Any], Any]:
    return lambda context, flag, value: parse(value) if value else None


def _parsed_quote(context: Any, flag: Any, value: str | None) -> str | None:
    return "" if value and value.lower() == "none" else value


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter("give a name, '=' and a value.")
    return dict(text.split("=", 1) for text in texts)


def _storage_options(texts: tuple[str, ...]) -> dict[str, Any]:
    flags = {"true": True, "false": False}
    return {name: flags.get(value.lower(), value) for name, value in _pairs(texts).items()}


OUTPUT = FlagGroup(
    _flag(
        "-o --output",
        "PATH",
        "Write here: CSV if it ends in .csv, .tsv or .csv.gz, else Parquet. "
        "[default: a table on a terminal, CSV into a pipe]",
    ),
    _switch("--overwrite", "Replace the output if it exists, and all that it holds."),
    _switch("--overwrite-partitions", "Replace only the Hive folders that the result has."),
    _switch("--append", "Add the result to the output."),
    _flag("--output-encoding", "NAME", "Of a CSV file: utf-8-sig for a spreadsheet."),
    _flag("--partition-by", "COLUMNS", "Write Hive folders.", callback=_parsed(comma_list)),
    _flag("--compression", "CODEC", "Parquet's codec, such as snappy or zstd."),
    _switch("--explain", "Print the plan, and do not run it."),
    _switch("--analyze", "Run the query, and print its plan with real rows and times."),
)

SCAN = FlagGroup(
    _flag("--format", "FORMAT", "parquet, csv, tsv or jsonl. [default: from the files]"),
    _flag(
        "--type types",
        "[TABLE.]COLUMN=TYPE",
        "Read a column as this type, as in zip=varchar. Repeatable.",
        multiple=True,
        callback=_parsed(_pairs),
    ),
    _flag("--separator", "CHAR", "The CSV separator; 'tab' for a tab."),
    _flag("--quote", "CHAR", "The CSV quote; 'none' if quotes are text.", callback=_parsed_quote),
    _flag("--escape", "CHAR", "What escapes a quote or a separator in CSV files, as in '\\'."),
    _switch("--header/--no-header", "Whether CSV files start with column names."),
    _flag("--names", "COLUMNS", "Column names for CSV files.", callback=_parsed(comma_list)),
    _flag("--null-value null_values", "TEXT", "CSV text for null. Repeatable.", multiple=True),
    _flag("--encoding", "NAME", "The encoding of CSV files. [default: utf-8]"),
    _flag("--skip-rows", "N", "Lines above the table in CSV files.", type=int),
    _flag("--decimal", "CHAR", "The decimal mark in CSV files: . or ,"),
    _flag("--date-format", "FORMAT", "How CSV files write dates, as in %d/%m/%Y."),
    _flag(
        "--table-version versions",
        "TABLE=VERSION",
        "A Delta version, or an Iceberg snapshot, branch or tag. Repeatable.",
        multiple=True,
        callback=_parsed(_pairs),
    ),
    _flag(
        "--storage-option storage_options",
        "NAME=VALUE",
        "An fsspec setting for URLs, as in anon=true. Repeatable.",
        multiple=True,
        callback=_parsed(_storage_options),
    ),
)

SAMPLING = FlagGroup(
    _flag("--sample-fraction", "SHARE", "The share of rows to sample. [default: 0.01]", type=float),
    _flag("--seed", "N", "The seed of the sample.", type=int),
)

PLANNING = FlagGroup(
    _flag("--method", "NAME", "auto, shuffle, broadcast or bloom."),
    _flag("--order", "NAME", "auto, naive, greedy or dp."),
    _switch("--reduce/--no-reduce", "Pass key filters between tables before joining."),
    _switch("--replan/--no-replan", "Plan again when a real size is a surprise."),
    _switch("--early-aggregate/--no-early-aggregate", "Aggregate below joins that multiply rows."),
    _flag("--estimates", "NAME", "sample, study or exact."),
    _flag("--aggregation", "NAME", "adaptive, hash or sort."),
    _flag("--bloom-filter", "NAME", "blocked or pybloom."),
    _flag("--false-positive-rate", "RATE", "Of each Bloom filter. [default: 0.01]", type=float),
    _flag("--memory-limit", "SIZE", "Spill to disk beyond this, as in 2GB."),
    _flag("--broadcast-limit", "SIZE", "The largest table to broadcast, as in 200MB."),
    _flag("--scratch-directory", "PATH", "Where to spill."),
)

PLACE = FlagGroup(
    _flag(
        "--workers",
        "N",
        "Start N worker processes here. [default: threads of this process]",
        type=click.IntRange(min=1),
    ),
    _flag("--cluster", "ADDRESS", "Use a running Dask scheduler, as in tcp://host:8786."),
)

QUERY = FlagGroup(*OUTPUT.flags, *SCAN.flags, *PLANNING.flags, *SAMPLING.flags, *PLACE.flags)
