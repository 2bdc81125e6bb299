"""Write seeded tables, and the row count and checksum that their query must give."""

import json
from collections.abc import Sequence

import fsspec

from generators.checksum import inspect
from generators.command import Parser, exit_with, number, per_table
from generators.dataset import FORMATS, Dataset, answer, write
from generators.groups import Groups
from generators.joins import SHAPES
from generators.values import KEY_TYPES

ANSWER_FILE = "answer.json"


def main(arguments: Sequence[str] | None = None) -> int:
    settings = vars(_parser().parse_args(arguments))
    command, directory = settings.pop("command"), settings.pop("directory")
    if command == "verify":
        return _verify(directory, settings["result"])
    format = settings.pop("format")
    dataset: Dataset = Groups(**settings) if command == "groups" else SHAPES[command](**settings)
    written = write(dataset, directory, format=format)
    known = answer(dataset)
    facts = {"rows": known.rows, "checksum": f"{known.checksum:016x}", "generator": command}
    with fsspec.open(f"{directory}/{ANSWER_FILE}", "w") as file:
        json.dump(facts | {"settings": settings, "tables": dataset.table_rows}, file, indent=2)
    for table, rows in dataset.table_rows.items():
        print(f"{written.paths[table]}: {rows:,} rows")
    print(f"The result has {known.rows:,} rows and checksum {facts['checksum']}.")
    return 0


def _verify(directory: str, result: str) -> int:
    with fsspec.open(f"{directory}/{ANSWER_FILE}") as file:
        known = json.load(file)
    found = inspect(result)
    right = (found.rows, f"{found.checksum:016x}") == (known["rows"], known["checksum"])
    print(f"Expected {known['rows']:,} rows and checksum {known['checksum']}.")
    print(f"Found    {found.rows:,} rows and checksum {found.checksum:016x}.")
    print("The result is right." if right else "The result is wrong.")
    return 0 if right else 1


def _parser() -> Parser:
    parser = Parser(prog="python -m generators", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    writers = []
    for name, shape in SHAPES.items():
        command = commands.add_parser(name, help=shape.__doc__, description=shape.__doc__)
        writers.append((command, "string"))
        add = command.add_argument
        add("--tables", type=number, default=3, help="default: 3")
        size = command.add_mutually_exclusive_group().add_argument
        size("--core-kb", type=number, default=1000, help="size of the joining rows; default: 1000")
        size("--keys", type=number, help="number of joining keys, in place of --core-kb")
        size("--rows", type=number, help="rows in t0, in place of --core-kb")
        each = "; 2,1,3 gives each table its own"
        add("--coincide", type=per_table, default=50, help=f"percentage of rows that join{each}")
        add("--duplicate", type=per_table, default=2, help=f"rows for each key{each}")
        add("--hot", type=number, default=0, help="share of t0's joining rows on one key, 0 to 1")
        add("--fanout", type=number, default=0, help="matches of each row that later dies out")
    groups = commands.add_parser("groups", help="One table t0(g, v), to group by g.")
    groups.add_argument("--rows", type=number, default=1_000_000, help="default: 1000000")
    groups.add_argument("--groups", type=number, default=1000, help="default: 1000")
    for command, key_type in [*writers, (groups, "integer")]:
        add = command.add_argument
        add("directory", metavar="DIR", help="gets a folder for each table, and " + ANSWER_FILE)
        add("--skew", type=number, default=0, help="Zipf exponent of t0's keys; default: 0")
        add("--key-type", choices=KEY_TYPES, default=key_type, help=f"default: {key_type}")
        add("--format", choices=FORMATS, default="parquet", help="tsv has no header")
        add("--seed", type=int, default=0, help="default: 0")
    verify = commands.add_parser("verify", help="Compare a result with the known answer.")
    verify.add_argument("directory", metavar="DIR", help="the generated folder")
    verify.add_argument("result", metavar="RESULT", help="a Parquet or CSV file or folder")
    return parser


if __name__ == "__main__":
    exit_with(main)
