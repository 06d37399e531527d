"""Repeats in the program what a function has printed, logged and warned in an isolated engine."""

from __future__ import annotations

import codecs
import logging
import warnings
from collections import defaultdict
from typing import Any

from .._functions import pickling
from .._functions.messages import Body
from .._loop import output

logger = logging.getLogger("asyncrt")

_shown: defaultdict[str, dict[Any, Any]] = defaultdict(dict)  # the warnings of each file


class Printer:
    def __init__(self, name: str) -> None:
        self._name, self._works = name, True
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def print(self, data: Body) -> str:
        text = self._decoder.decode(data)
        self._works = self._works and output.echo(text, self._name)
        return text


def log(fields: dict[str, Any]) -> None:
    addressee = logging.getLogger(fields["name"])
    try:
        if addressee.isEnabledFor(fields["levelno"]):
            addressee.handle(logging.makeLogRecord(fields))
    except Exception:
        logger.exception("a function's record could not be logged")


def warn(
    text: str, file: str, line: int, module: str | None, pickled_category: Body
) -> Exception | None:
    """Returns the warning, if the program's filters make it an error."""
    try:
        warning = pickling.loads(pickled_category)(text)
    except Exception:  # a class that only the engine has, or one that takes other arguments
        warning = UserWarning(text)
    try:
        warnings.warn_explicit(warning, type(warning), file, line, module or file, _shown[file])
    except Exception as error:
        return error.with_traceback(None)
    return None
