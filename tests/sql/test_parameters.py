"""A parameter is a value, whatever it holds. The parser reads SQL alike, compiled or not."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from oracle import rows

import dxjoin as dx
from dxjoin.errors import QueryError

TABLES = {"t": pa.table({"k": [1, 2, 3], "s": ["a", "it's", "$x"]})}
MOMENT = datetime(2020, 1, 2, 3, 4, 5, 6)
VALUES = [None, True, -(2**63), 10**30, 0.1, "'; ?", b"\0", Decimal("-1.50"), MOMENT]
VALUES += [MOMENT.replace(tzinfo=UTC), date(1, 1, 1), time(1, 2), timedelta(1), [1, None], {"a": 1}]
VALUES += [
    np.int8(3),
    np.float32(0.5),
    pd.Timestamp(MOMENT),
    pd.Timestamp(1),
    np.datetime64(1, "ns"),
]


def run(text, parameters):
    return rows(dx.sql(text, TABLES, parameters=parameters))


def test_values_come_back_as_they_are():
    assert run(f"select {', '.join('?' * len(VALUES))}", VALUES) == [tuple(VALUES)]


def test_parameters_stand_wherever_a_constant_does():
    text = "with u as (from t where k > ?) select k + ?, '?' from u where s <> ? order by 1 limit ?"
    assert run(text, [1, 10, "it's", 5]) == [(13, "?")]
    assert run("select k from t where s = $X or k in $ks order by k", {"x": "$x", "ks": [1]}) == [
        (1,),
        (3,),
    ]
    assert run("select k from t where k in $1", [[]]) == []
    assert run("select $2 + interval ($1) day", [2, date(2020, 1, 1)]) == [(datetime(2020, 1, 3),)]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"dy": 1}, "Did you mean 'dy'"),
        ({"day": 1, "x": 2}, r"no parameter \$x"),
        ({"day": len}, "no SQL value"),
    ],
)
def test_a_wrong_parameter_is_named(parameters, message):
    with pytest.raises(QueryError, match=message):
        run("select $day", parameters)


def test_no_class_of_sqlglot_is_subclassed():
    """With `sqlglot[c]` that is a TypeError."""
    from sqlglot import Parser

    run("select 1", None)
    family = [Parser]
    for parent in family:
        family += parent.__subclasses__()
    assert not [member for member in family if member.__module__.startswith("dxjoin")]


def test_names_that_are_also_functions_keep_their_spelling():
    text = "with year(month) as (select 1) select * replace (left('bc', 1) as month) from year"
    assert dx.sql(text, {}).to_arrow().to_pylist() == [{"month": "b"}]
