"""The commands: sql, join, run, stats and calibrate."""

from typing import IO, TYPE_CHECKING, Any

import click

from dxjoin.cli.flags import OUTPUT, PLACE, PLANNING, QUERY, SAMPLING, SCAN, comma_list
from dxjoin.cli.running import Program, place, progress

if TYPE_CHECKING:
    from dxjoin.query import Query

_KINDS = ("inner", "left", "right", "full", "semi", "anti", "cross")


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dxjoin")
def main() -> None:
    """Join Parquet, CSV, JSON lines, Delta and Iceberg tables on Dask.

    A table is a file, a folder, a quoted glob or a URL. It is named after its file or folder,
    unless it is given as NAME=PATH.
    """


@QUERY
@main.command()
@click.argument("statement", required=False)
@click.option("-t", "--table", "paths", metavar="[NAME=]PATH", multiple=True, help="Repeatable.")
@click.option(
    "-f", "--file", type=click.File(encoding="utf-8-sig"), help="Read the query here; - is stdin."
)
def sql(statement: str | None, paths: tuple[str, ...], file: IO[str] | None, **flags: Any) -> None:
    """Run a SELECT statement.

    \b
    dxjoin sql "select name, count(*) from f join a using (carrier) group by name" \\
        -t f=flights/ -t a=airlines.csv
    """
    if (statement is None) == (file is None):
        raise click.UsageError("Give the query either as an argument or with -f.")
    try:
        text = file.read() if file else str(statement)
    except UnicodeDecodeError:
        raise click.UsageError("The query file is not UTF-8 text.") from None
    from dxjoin import query
    from dxjoin.cli.table_arguments import open_tables

    with place(**PLACE.given(flags)):
        tables: dict[str, Query] = {}
        for table in open_tables(paths, SCAN.given(flags)):
            if tables.setdefault(table.name, table) is not table:
                raise click.UsageError(f"Two tables are named {table.name}. Use -t NAME=PATH.")
        _deliver(query.sql(text, tables=tables), flags)


@QUERY
@main.command()
@click.argument("paths", metavar="TABLE TABLE...", nargs=-1, required=True)
@click.option("--on", metavar="KEYS", multiple=True, help="As in k, or a,b, or left_key=right_key.")
@click.option("--how", type=click.Choice(_KINDS), multiple=True, help="[default: inner]")
@click.option("--condition", metavar="SQL", multiple=True, help="What else a match must satisfy.")
@click.option("--validate", metavar="1:1|1:m|m:1", multiple=True, help="Fail on repeated keys.")
@click.option("--nulls-equal", is_flag=True, help="Let null keys match each other.")
@click.option(
    "--chain", is_flag=True, help="Join each table's last column to the next one's first."
)
@click.option("--where", metavar="SQL", help="Keep the rows for which this is true.")
@click.option(
    "--select", metavar="SQL", multiple=True, help="Keep these columns, as in 'a, b + 1'."
)
@click.option("--distinct", is_flag=True, help="Remove duplicate rows.")
@click.option("--limit", metavar="N", type=click.IntRange(min=0), help="Keep N rows.")
@click.option(
    "--diagnose", is_flag=True, help="Say why the joins lose or multiply rows, and write nothing."
)
def join(paths: tuple[str, ...], chain: bool, nulls_equal: bool, **flags: Any) -> None:
    """Join two or more tables.

    Each table is joined to the result of those before it. Give --on, --how, --condition and
    --validate once for all the joins, or once for each table after the first.

    \b
    dxjoin join a.parquet b.parquet c.csv --on k -o out/
    dxjoin join flights/ planes.csv airports.csv --on tailnum --on dest=faa --how left
    """
    per_join = {name: flags[name] for name in ("on", "how", "condition", "validate")}
    if len(paths) < 2:
        raise click.UsageError("Give at least two tables.")
    if chain and (nulls_equal or any(per_join.values())):
        raise click.UsageError("--chain makes inner joins on its own keys. Use --on instead.")
    if flags["diagnose"] and OUTPUT.given(flags):
        raise click.UsageError("--diagnose only prints its report. Leave the output's flags out.")
    from dxjoin import query
    from dxjoin.cli.table_arguments import join_tables, open_tables, select_list

    with place(**PLACE.given(flags)):
        tables = open_tables(paths, SCAN.given(flags))
        result = query.chain(tables) if chain else join_tables(tables, nulls_equal, **per_join)
        if flags["diagnose"]:
            with progress():
                diagnosis = _planned(result, flags).diagnose()
            click.echo(diagnosis)
            return
        if flags["where"] is not None:
            result = result.filter(flags["where"])
        if flags["select"]:
            result = result.select(*map(select_list, flags["select"]))
        if flags["distinct"]:
            result = result.distinct()
        if flags["limit"] is not None:
            result = result.limit(flags["limit"])
        _deliver(result, flags)


@PLACE
@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(script: str, arguments: tuple[str, ...], **flags: Any) -> None:
    """Run a Python script, with its dask.dataframe merges done by dxjoin.

    Whatever follows the script's name is passed to it.
    """
    from dxjoin.dataframe import run_script

    with place(**PLACE.given(flags)):
        run_script(script, arguments)


@PLACE
@SAMPLING
@SCAN
@main.command()
@click.argument("paths", metavar="TABLE...", nargs=-1, required=True)
@click.option("--keys", metavar="COLUMNS", help="Count the distinct values of only these columns.")
def stats(paths: tuple[str, ...], keys: str | None, **flags: Any) -> None:
    """Show a table's size, schema and distinct values.

    Distinct values are estimated from a random sample; --sample-fraction 1 reads every row.
    """
    from dxjoin.cli.statistics import describe
    from dxjoin.cli.table_arguments import open_tables

    with place(**PLACE.given(flags)), progress():
        tables = open_tables(paths, SCAN.given(flags))
        sampled = (table.options(**SAMPLING.given(flags)) for table in tables)
        reports = [describe(table, comma_list(keys) if keys else None) for table in sampled]
    click.echo("\n\n".join(reports))


@PLACE
@main.command()
@click.option("-o", "--output", metavar="PATH", help="[default: in your configuration folder]")
def calibrate(output: str | None, **flags: Any) -> None:
    """Fit the cost model to this machine or cluster.

    It times some joins, prints predicted against measured time, and saves the constants for later
    queries on a cluster of the same shape.
    """
    from dxjoin import execution
    from dxjoin.options import Options

    options = Options.resolve(**({"calibration_file": output} if output else {}))
    with place(**PLACE.given(flags)), progress():
        report = execution.calibrate(options)
    click.echo(f"{report}\nSaved in {report.path}")


def _deliver(query: "Query", flags: dict[str, Any]) -> None:
    from dxjoin.cli.output import deliver

    deliver(_planned(query, flags), flags["storage_options"], **OUTPUT.given(flags))


def _planned(query: "Query", flags: dict[str, Any]) -> "Query":
    return query.options(**PLANNING.given(flags), **SAMPLING.given(flags))
