"""Bounded retries, and errors that hold no credentials."""

from __future__ import annotations

import contextlib
import datetime
import email.utils
import errno
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from fastrec._base.text import printable
from fastrec._files.store import public_name
from fastrec._files.stores.limits import TooSlow

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.1  # Doubles after each failure.
LONGEST_PAUSE_SECONDS = 300  # That a server may ask for.
_FINAL = (errno.ENOENT, errno.EACCES, errno.ESTALE, errno.ENOTSUP)
_SLOW_ATTEMPTS = 2
_LONGEST_REASON = 500
_CHECK_CREDENTIALS = "Check your credentials or storage_options"


class StatusError(Exception):
    """An HTTP answer that is a refusal."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP status {status}")
        self.status = status
        self.headers = headers


class Failure(NamedTuple):
    code: int  # An errno value.
    reason: str  # May still hold secrets.
    pause: float = 0  # What the server asks for.


def retry(attempt: Callable[[], T], url: str, options: Mapping[str, Any]) -> T:
    """The attempt's result, or an OSError that shows no secret of `url` or `options`."""
    slow = 0
    for failures in range(1, ATTEMPTS + 1):
        try:
            return attempt()
        except MemoryError:
            raise
        except Exception as error:  # Each filesystem has exceptions of its own.
            code, reason, asked = classify(error)
            slow += isinstance(error, TooSlow)
        if code in _FINAL:
            break
        if failures == ATTEMPTS or slow == _SLOW_ATTEMPTS:
            reason = f"gave up after {failures} attempts. The last failed with {reason}"
            reason += f". The server asks for a pause of {asked:,.0f} seconds" * (asked > 0)
            break
        pause = FIRST_PAUSE_SECONDS * 2 ** (failures - 1) * random.uniform(0.75, 1.25)
        time.sleep(pause + (asked if asked <= LONGEST_PAUSE_SECONDS else 0))
    # Raised out here, so that the original, which may show the whole URL, is not attached.
    reason = _without_secrets(reason, url, options)[:_LONGEST_REASON]
    raise OSError(code, printable(reason), public_name(url))


def classify(error: Exception) -> Failure:
    if isinstance(error, OSError) and error.errno in _FINAL:
        return Failure(error.errno, str(error.strerror))
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Failure(errno.ENOENT, "no such file")
    status, headers = _answer_in(error)
    if (
        isinstance(error, PermissionError)
        or status in (401, 403)
        or "Credentials" in type(error).__name__
        or str(error).startswith("Forbidden")  # gcsfs has no other sign of a 403.
    ):
        return Failure(errno.EACCES, f"{error}. {_CHECK_CREDENTIALS}")
    if isinstance(error, NotImplementedError):
        return Failure(
            errno.ENOTSUP, "this kind of store cannot do that. Use another, such as s3://"
        )
    if isinstance(error, TypeError):
        return Failure(errno.ENOTSUP, f"{error}. Check the names in storage_options")
    if isinstance(error, StatusError) and status < 500 and status not in (408, 429):
        return Failure(errno.ENOENT if status in (404, 410) else errno.ENOTSUP, str(error))
    kind = "" if isinstance(error, StatusError | TooSlow) else f"{type(error).__name__}: "
    return Failure(errno.EIO, f"{kind}{error}", _pause_asked(headers))


def time_ns(when: object) -> int:
    """A time as a filesystem or an HTTP header gives it, or 0 if it is unknown."""
    if isinstance(when, str):
        with contextlib.suppress(ValueError):
            when = email.utils.parsedate_to_datetime(when)
    seconds = when.timestamp() if isinstance(when, datetime.datetime) else when
    return int(seconds * 10**9) if isinstance(seconds, int | float) else 0


def _answer_in(error: Exception) -> tuple[int, Mapping[str, str]]:
    """The status and the headers of the HTTP answer behind an error, where a client keeps them."""
    if isinstance(error, StatusError):
        return error.status, error.headers
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    if isinstance(response, Mapping):  # botocore, whose statuses s3fs has already weighed.
        return 0, response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    status = getattr(response, "status_code", getattr(error, "code", 0))
    return status, getattr(response, "headers", {})


def _pause_asked(headers: Mapping[str, str]) -> float:
    after = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", after):
        return float(after)
    if until := time_ns(after):  # By the server's clock, which may differ from ours.
        return max(0, until - (time_ns(headers.get("date")) or time.time_ns())) / 10**9
    used_up = re.search(r"\br=0; *t=([0-9]+)", headers.get("ratelimit", ""))  # Hugging Face's.
    return float(used_up[1]) if used_up else 0


def _without_secrets(text: str, url: str, options: Mapping[str, Any]) -> str:
    text = re.sub(r"\w+://[^\s'\"]+", lambda match: public_name(match[0]), text)
    secrets = [*re.findall("=([^&]+)", url.partition("?")[2]), *_strings_in(options)]
    for user_and_password in re.findall("://([^/]*)@", url):
        secrets += user_and_password.split(":", 1)
    for secret in secrets:
        if len(secret) > 3:
            text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
