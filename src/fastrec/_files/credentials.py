"""Keeps secrets out of stored pickles, and still gets them to a program's own workers.

A pickle cannot tell whether it goes to a worker or into a checkpoint. So it holds the URLs and the
`storage_options` without their secrets, and the full ones only sealed, under a random key that
the program and its workers share and that is never stored.
"""

from __future__ import annotations

import hashlib
import hmac
import inspect
import os
import pickle
import re
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from fastrec._base.text import listing
from fastrec._files.store import public_name

# Whatever is not known to be a setting counts as a secret.
_SETTING = re.compile(
    r"endpoint(_url)?|host|port|region(_name)?|project|profile(_name)?|account_name|verify"
    r"|requester_pays|access|consistency|default_(location|cache_type)|addressing_style"
    r"|signature_version|mode|cache_(storage|type)|target_protocol"
)
# These say who reads, never from where. Without them, a store looks in the environment.
_LOGIN = re.compile(
    r"key|secret|token|password|account_key|sas_token"
    r"|aws_(access_key_id|secret_access_key|session_token)"
)
_WAYS_TO_LOG_IN = ("anon", "google_default", "cache", "cloud", "browser")  # gcsfs's `token`.
_PARTS_OF_A_REQUEST = ("headers", "params", "cookies")
_VERSION_QUERY = re.compile(r"(\?(versionId|generation)=[^&]*)?")
_RAY_TRANSPORT = re.compile(r"ray\.\w+\.serialization")

_KEY_BYTES = 32
_OWN_KEY = os.urandom(_KEY_BYTES)


def conceal(
    locations: list[str], options: Mapping[str, Any] | None
) -> tuple[list[str], Mapping[str, Any] | None, dict[str, Any]]:
    """The locations and options without secrets, and the pickle's entries for `reveal`."""
    if isinstance(options, _Withheld):
        return locations, options.settings, {"withheld": options.names}
    public = list(map(_public_location, locations))
    withheld = ["the login or query of its URLs"] * (public != locations)
    settings = options and _settings_of(options, withheld)
    if not withheld and settings == options:
        return public, settings, {}
    return public, settings, {"withheld": withheld, "secrets": Secrets(locations, options)}


def reveal(
    locations: list[str], options: Mapping[str, Any] | None, plain: dict[str, Any]
) -> tuple[list[str], Mapping[str, Any] | None]:
    """Undoes `conceal`, as far as this process may."""
    secrets = plain.get("secrets")
    if isinstance(secrets, bytes):
        secrets = Secrets.unsealed(secrets)
    if secrets is not None:
        return secrets.locations, secrets.options
    return locations, _Withheld(options, plain["withheld"]) if plain.get("withheld") else options


class Secrets:
    """The full locations and options. They pickle as sealed bytes, and copy as they are."""

    def __init__(self, locations: list[str], options: Mapping[str, Any] | None) -> None:
        self.locations, self.options = locations, options

    @classmethod
    def unsealed(cls, sealed: bytes) -> Secrets | None:
        """None if another program sealed them."""
        tag = sealed[:_KEY_BYTES]
        data = _masked(sealed[_KEY_BYTES:], tag)
        return cls(*pickle.loads(data)) if hmac.compare_digest(tag, _tag_of(data)) else None

    def __deepcopy__(self, memo: object) -> Secrets:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        import multiprocessing.context

        if multiprocessing.context.get_spawning_popen() or _is_sent_by_ray():
            return Secrets, (self.locations, self.options)
        # Grain's cloudpickle also takes the lambdas that options may hold.
        data = sys.modules.get("cloudpickle", pickle).dumps((self.locations, self.options))
        tag = _tag_of(data)
        return bytes, (tag + _masked(data, tag),)


class _Withheld(Mapping[str, Any]):
    """Stands for options that are incomplete, so that no store is ever opened with the rest."""

    def __init__(self, settings: Mapping[str, Any] | None, names: list[str]) -> None:
        self.settings, self.names = settings, names

    def _refuse(self, *_: object) -> NoReturn:
        raise PermissionError(
            f"this stream comes from a pickle of another program, which holds no secrets: it lacks "
            f"{listing(self.names)}. Make it anew here, with its URLs and storage_options. To "
            "resume, store state_dict() in place of the stream."
        )

    __getitem__ = __iter__ = __len__ = _refuse


def _public_location(location: str) -> str:
    name = public_name(location)
    is_public = location.startswith(name) and _VERSION_QUERY.fullmatch(location, len(name))
    return location if is_public else name


def _settings_of(options: Mapping[str, Any], withheld: list[str]) -> dict[str, Any]:
    """Adds to `withheld` what it leaves out that might decide from where the files are read."""
    settings: dict[str, Any] = {}
    for name, value in options.items():
        if value is None or isinstance(value, bool):
            settings[name] = value
        elif _LOGIN.fullmatch(str(name)):
            if name == "token" and value in _WAYS_TO_LOG_IN:
                settings[name] = value
        elif isinstance(value, Mapping) and name not in _PARTS_OF_A_REQUEST:
            settings[name] = _settings_of(value, withheld)
        elif isinstance(value, int | float) or (
            _SETTING.fullmatch(str(name))
            and isinstance(value, str | os.PathLike)
            and not re.search("[@?]", str(value))
        ):
            settings[name] = value
        else:
            withheld.append(f"the storage option {name}")
    return settings


def _is_sent_by_ray() -> bool:
    """Whether Ray pickles for its workers, which share no key. Its snapshots take another way."""
    frame = inspect.currentframe()
    while frame and re.match(r"fastrec\.|ray\.cloudpickle", frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return bool(frame and _RAY_TRANSPORT.fullmatch(frame.f_globals.get("__name__", "")))


def _key() -> bytes:
    """multiprocessing gives a program a random key, which its workers inherit. Some programs put
    a short constant there, and then only forked workers share our key."""
    import multiprocessing

    inherited = multiprocessing.current_process().authkey
    return bytes(inherited) if len(inherited) >= _KEY_BYTES else _OWN_KEY


def _tag_of(data: bytes) -> bytes:
    return hmac.digest(_key(), b"fastrec secrets" + data, "sha256")


def _masked(data: bytes, tag: bytes) -> bytes:
    """Encrypts or decrypts. The data's tag serves as the nonce, as in SIV mode."""
    mask = hashlib.shake_256(_key() + tag).digest(len(data))
    return (int.from_bytes(data, "big") ^ int.from_bytes(mask, "big")).to_bytes(len(data), "big")
