"""The one exception."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tilerun import _native


class Error(Exception):
    """Any failure. The message names the cause, and the object that raised it can be used again.

    Attributes:
        kind: What to match on, as messages may be reworded: "invalid", "unknown_name", "does_not_fit" (in a tile),
            "out_of_memory", "io", "unsupported", "compiler" (for C++) or "panic" (a bug in a plugin or in tilerun).
            More may be added.
    """

    def __init__(self, message: str, kind: str = "invalid") -> None:
        super().__init__(message)
        self.kind = kind


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Puts `subject` before the message of any `Error`, and makes one of NumPy's lack of memory."""
    try:
        yield
    except Error as error:
        raise Error(f"{subject}: {error}", error.kind) from None
    except MemoryError as error:
        raise Error(f"{subject}: {error}", "out_of_memory") from None


def unknown_name(what: str, name: object, known: Iterable[str]) -> Error:
    """The error for a misspelt name, in the runtime's words."""
    printable = str(name).encode(errors="backslashreplace").decode()
    return Error(_native.unknown_name(what, printable, list(known)), "unknown_name")


def wrong_type(what: str, expected: str, value: object) -> Error:
    """The error for an argument of the wrong class."""
    return Error(f"{what} must be {expected}, not {type(value).__name__}")
