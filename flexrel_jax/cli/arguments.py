"""Types for argparse, whose errors say what was expected."""

import argparse
import math


def positive_int(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not '{text}'")
    return int(text)


def step(text: str) -> int | str:
    if text != "best" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a step's number or 'best', not '{text}'")
    return text if text == "best" else int(text)


def _number(text: str) -> float:
    """Reads a number. Any other text gives NaN, which fails every check of a range."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def fraction(text: str, lowest: int = 0) -> float:
    if not lowest <= _number(text) <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from {lowest} to 1, not '{text}'")
    return float(text)


def signed_fraction(text: str) -> float:
    return fraction(text, lowest=-1)


def box(text: str) -> list[float]:
    return _coordinates(text, 4, "four numbers x0,y0,x1,y1")


def point(text: str) -> list[float]:
    return _coordinates(text, 2, "two numbers x,y")


def _coordinates(text: str, count: int, expected: str) -> list[float]:
    """Reads numbers between commas, also with spaces or brackets, as when they are pasted from a program's output."""
    values = [_number(part) for part in text.strip(" []()").replace(",", " ").split()]
    if len(values) != count or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"expected {expected} in pixels, not '{text}'")
    return values


def lengths(text: str) -> list[int]:
    parts = comma_list(text) or (text,)  # so that an empty list is refused too
    return [positive_int(part) for part in parts]


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def shard(text: str) -> tuple[int, int]:
    """Reads I/N as this host's number and the number of hosts."""
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 0 to N-1, such as 0/4, not '{text}'")
    return int(index), int(count)
