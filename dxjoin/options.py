"""Query options. Each takes its default from Dask's config, as `dxjoin.<name-with-hyphens>`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import dask.config
from dask.utils import parse_bytes

from dxjoin.errors import OptionError, suggest

METHODS = ("shuffle", "broadcast", "bloom")
ORDERS = ("naive", "greedy", "dp")


@dataclass(frozen=True)
class Options:
    """Checked settings for one run. docs/options.md describes each."""

    method: Any = "auto"
    order: Any = "auto"
    reduce: bool | None = None
    replan: bool | None = None
    early_aggregate: bool | None = None
    estimates: Any = "sample"
    bloom_filter: str = "blocked"
    false_positive_rate: float = 0.01
    memory_limit: int | None = None
    broadcast_limit: int | None = None
    sample_fraction: float = 0.01
    seed: int = 0
    partition_size: int | None = None
    partition_rows: int | None = None
    buckets: int | None = None
    aggregation: str = "adaptive"
    aggregate_threshold: float = 0.7
    aggregate_check_rows: int = 100_000
    scratch_directory: str | None = None
    calibration_file: str | None = None

    @classmethod
    def resolve(cls, **given: Any) -> "Options":
        """The given options, over Dask's config, over the defaults."""
        configured = dask.config.get("dxjoin", None) or {}
        values = {name.replace("-", "_"): value for name, value in configured.items()} | given
        return cls(**{name: check(name, value) for name, value in values.items()})

    @property
    def is_thrifty(self) -> bool:
        """Whether the planner may take only as much trouble as the query repays."""
        usual = self.sample_fraction == Options.sample_fraction
        return usual and self.order == "auto" and self.estimates != "exact"

    def enabled(self, feature: str) -> bool:
        """Whether `reduce`, `replan` or `early_aggregate` is on.

        Unless set, they are on only when nothing is forced: a named method or order means
        exactly that.
        """
        chosen = getattr(self, feature)
        return self.method == "auto" and self.order == "auto" if chosen is None else chosen


def check(name: str, value: Any) -> Any:
    """The option's value in its stored form, or an `OptionError`."""
    if name not in _CHECKS:
        raise OptionError(f"There is no option {name!r}. {suggest(name, _CHECKS)}")
    if value is None:
        return _DEFAULTS[name]
    try:
        return _CHECKS[name](value)
    except ValueError as error:
        raise OptionError(f"{name}={value!r} is not valid: {error}") from None


def _choice(*names: str, custom: Callable[[Any], bool] = lambda _: False) -> Callable[[Any], Any]:
    def choose(value: Any) -> Any:
        if isinstance(value, str) and value.lower() in names:
            return value.lower()
        if not isinstance(value, str) and custom(value):
            return value
        raise ValueError(f"choose from {', '.join(names)}.")

    return choose


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("give True or False.")
    return bool(value)


def _fraction(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError("give a number above 0 and at most 1.")
    return float(value)


def _rate(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError("give a number between 0 and 1.")
    return float(value)


def _whole(least: int) -> Callable[[Any], int]:
    def whole(value: Any) -> int:
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"give a whole number, {least} or more.")
        return int(value)

    return whole


def _size(value: Any) -> int:
    try:
        size = parse_bytes(value)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise ValueError('give a positive size, such as "2GB".')
    return size


_DEFAULTS = {field.name: field.default for field in fields(Options)}
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "method": _choice("auto", *METHODS, custom=lambda method: hasattr(method, "choose")),
    "order": _choice(
        "auto", *ORDERS, custom=lambda order: callable(order) or isinstance(order, tuple | list)
    ),
    "reduce": _flag,
    "replan": _flag,
    "early_aggregate": _flag,
    "estimates": _choice("sample", "study", "exact", custom=callable),
    "bloom_filter": _choice("blocked", "pybloom"),
    "false_positive_rate": _rate,
    "memory_limit": _size,
    "broadcast_limit": _size,
    "sample_fraction": _fraction,
    "seed": _whole(0),
    "partition_size": _size,
    "partition_rows": _whole(1),
    "buckets": _whole(1),
    "aggregation": _choice("adaptive", "hash", "sort"),
    "aggregate_threshold": _fraction,
    "aggregate_check_rows": _whole(1),
    "scratch_directory": str,
    "calibration_file": str,
}
