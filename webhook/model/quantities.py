"""Kubernetes quantities and durations. An amount is a quantity as a whole number of thousandths."""

import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Final

ONE: Final = 1000
# Far above anything real, and it keeps the arithmetic on `1e999999` cheap.
LARGEST: Final = 10**30

_DECIMAL: Final = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15}
_POWERS: Final = _DECIMAL | {"E": 18}
_BINARY: Final = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_NUMBER: Final = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_QUANTITY: Final = re.compile(rf"([+-]?{_NUMBER})(?:([KMGTPE]i|[numkMGTPE])|([eE][+-]?[0-9]+))?")
_PERCENTAGE: Final = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)%")
_ROUND_UP: Final = Context(prec=64, rounding=ROUND_CEILING, traps=[])
_SECONDS: Final = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART: Final = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")


@lru_cache(maxsize=8192)
def parse_quantity(text: str) -> int:
    """The amount, rounded up as the API server rounds it. Raises ValueError."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{quote(text)} is not a quantity, such as 500m, 2, 1k, 500M or 4Gi")
    number, suffix, exponent = match.groups("")
    scale = _BINARY.get(suffix) or Decimal(10) ** _POWERS[suffix]
    value = _ROUND_UP.multiply(_ROUND_UP.create_decimal(number + exponent), scale * ONE)
    return int(_ROUND_UP.to_integral_value(max(min(value, Decimal(LARGEST)), Decimal(-LARGEST))))


def parse_amount(value: object) -> int:
    """A quantity as people write it in our objects: text or a number, and not negative."""
    amount = parse_quantity(str(value))
    if amount < 0:
        raise ValueError(f"{quote(str(value))} is negative")
    return amount


def parse_percentage(text: str) -> Fraction:
    """`60%` as 3/5. It may pass 100%, since limits are often overcommitted."""
    match = _PERCENTAGE.fullmatch(text)
    if not match:
        raise ValueError(f"{quote(text)} is not a percentage, such as 60% or 12.5%")
    return Fraction(match[1]) / 100


def parse_duration(text: str) -> float:
    """Seconds, from Go's notation."""
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        raise ValueError(f"{quote(text)} is not a duration, such as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


@lru_cache(maxsize=8192)
def format_amount(key: str, amount: int) -> str:
    """The canonical form. Bytes get a binary suffix, unless a decimal one is shorter."""
    if amount % ONE:
        return f"{amount}m"
    units = amount // ONE
    if not units:
        return "0"
    scales = {suffix: 10**power for suffix, power in _POWERS.items() if power >= 0}
    if key.endswith(("memory", "storage")) or "hugepages-" in key:
        scales = _BINARY | scales
    forms = (f"{units // scale}{suffix}" for suffix, scale in scales.items() if not units % scale)
    return min(forms, key=len)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {key: format_amount(key, amount) for key, amount in amounts.items()}


def quote(text: str) -> str:
    """Someone's text for a message: in quotes, on one line, and of bounded length."""
    shown = text[:253].encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{shown}"' if len(text) <= 253 else f'"{shown}..."'
