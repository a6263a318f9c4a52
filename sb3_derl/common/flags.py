"""What the subcommands' parsers share."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from sb3_derl.common.checks import integer, read_numbers


class Parser(argparse.ArgumentParser):
    """Reports a mistake like any other: in one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} See {self.prog} --help.")


def flag_type(read: Callable[[str], object]) -> Callable[[str], object]:
    """``read`` as a flag's type. argparse would replace the message of a ``ValueError`` with its own."""

    def checked(text: str) -> object:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def whole_number(low: float = -float("inf"), high: float = float("inf")) -> Callable[[str], object]:
    """A flag's type, which also takes ``1e5``."""
    return flag_type(lambda text: integer("it", read_numbers(text), low, high))
