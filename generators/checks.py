"""One-line errors for a generator's arguments."""

import math
from numbers import Integral, Real

from dxjoin.errors import OptionError
from generators.values import KEY_TYPES

MOST_SKEW = 3


def require(valid: bool, name: str, value: object, fix: str) -> None:
    if not valid:
        raise OptionError(f"{name} {value} is not valid: give {fix}.")


def whole(name: str, value: object, least: int = 1) -> None:
    valid = isinstance(value, Integral) and int(value) >= least
    require(valid, name, value, f"a whole number, {least} or more")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def percentage(name: str, value: float) -> None:
    valid = is_number(value) and 0 < value <= 100
    require(valid, name, value, "a percentage above 0 and at most 100")


def key_settings(key_type: str, skew: float, seed: int) -> None:
    require(key_type in KEY_TYPES, "key type", key_type, " or ".join(KEY_TYPES))
    valid = is_number(skew) and 0 <= skew <= MOST_SKEW
    require(valid, "skew", skew, f"a Zipf exponent from 0 to {MOST_SKEW}")
    whole("seed", seed, 0)
