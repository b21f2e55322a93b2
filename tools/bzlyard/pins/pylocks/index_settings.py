"""The user's own index settings, in the form that uv takes. uv reads none of pip's."""

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_text

_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_PATH_VARIABLES = {
    **dict.fromkeys((*_UV_INDEXES, "UV_CONSTRAINT", "UV_OVERRIDE"), " "),
    "UV_FIND_LINKS": ",",
    **dict.fromkeys(("UV_CONFIG_FILE", "UV_CACHE_DIR", "SSL_CERT_FILE", "SSL_CLIENT_CERT"), "\0"),
}
_UV_INDEX_KEY = re.compile(r"^\s*(\[\[index\]\]|((extra-|no-)?index(-url)?|find-links)\s*=)", re.M)


class IndexSettings(NamedTuple):
    """Addresses may hold passwords, so they go in `env` and never in `flags`."""

    env: dict[str, str]
    flags: list[str]
    extra: tuple[str, ...] = ()
    """pip's extra indexes."""

    def each_index(self) -> Iterator["IndexSettings"]:
        """The settings with one of pip's indexes first, for all but the one that is first now."""
        for index in (*self.extra[1:], "") if self.extra else ():
            env = {name: value for name, value in self.env.items() if name != "UV_INDEX"}
            yield IndexSettings(env | ({"UV_INDEX": index} if index else {}), self.flags)


def index_settings() -> IndexSettings:
    """uv's settings if they name an index, and otherwise pip's."""
    env = dict(os.environ)
    if any(env.get(name) for name in _UV_INDEXES) or _uv_files_name_an_index():
        return IndexSettings(_with_absolute_paths(env), [])
    pip = _pip_settings()
    links, extra = _places(pip.get("find-links", "")), _places(pip.get("extra-index-url", ""))
    translated = {
        "UV_DEFAULT_INDEX": " ".join(_places(pip.get("index-url", ""), keep_absent=True)),
        "UV_INDEX": " ".join(extra),
        "UV_FIND_LINKS": ",".join(links),
        # pip takes the best version on any of its indexes.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra else "",
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "ALL_PROXY": pip.get("proxy", ""),
    }
    env |= {name: value for name, value in translated.items() if value and not env.get(name)}
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return IndexSettings(
        _with_absolute_paths(env), ["--no-index"] if no_index else [], tuple(extra)
    )


def _with_absolute_paths(env: dict[str, str]) -> dict[str, str]:
    """uv runs in another folder, so the relative paths in its variables become absolute."""
    for name, separator in _PATH_VARIABLES.items():
        if value := env.get(name):
            env[name] = separator.join(
                os.path.abspath(part) if os.path.exists(part) else part
                for part in value.split(separator)
            )
    return env


def _places(text: str, keep_absent: bool = False) -> list[str]:
    """uv runs elsewhere, so paths become absolute. It fails on a folder that pip would skip."""
    places = []
    for place in text.split():
        path = Path(os.path.expanduser(place.removeprefix("file://"))).absolute()
        if "://" in place and not place.startswith("file://"):
            places.append(place)
        elif keep_absent or path.exists() or "%" in place:
            places.append(place if "://" in place else path.as_uri())
    return places


def _config_folders() -> tuple[list[str], str]:
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return system, os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def _texts(paths: list[str]) -> Iterator[tuple[str, str]]:
    for path in paths:
        with contextlib.suppress(UserError):
            yield path, read_text(Path(path))


def _uv_files_name_an_index() -> bool:
    system, user = _config_folders()
    paths = [f"{folder}/uv/uv.toml" for folder in (*system, "/etc", user)]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        paths = [chosen]
    elif os.environ.get("UV_NO_CONFIG", "0").lower() not in ("", "0", "false"):
        return False
    return any(_UV_INDEX_KEY.search(text) for _, text in _texts(paths))


def _pip_settings() -> dict[str, str]:
    """What `pip install` would use: its files in its order, and then its variables."""
    system, user = _config_folders()
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    paths = [*(f"{folder}/pip/pip.conf" for folder in system), "/etc/pip.conf"]
    if not os.path.exists(chosen):
        homes = ("~/.pip", "~/Library/Application Support/pip", f"{user}/pip")
        paths += [os.path.expanduser(f"{home}/pip.conf") for home in homes]
    paths += [f"{sys.prefix}/pip.conf", chosen]
    parser = configparser.RawConfigParser(strict=False)
    for path, text in _texts([] if chosen == os.devnull else paths):
        try:
            parser.read_string(text)
        except configparser.Error:
            raise UserError(
                "cannot read pip's settings; check with `pip config list`", path
            ) from None
    pairs = [pair for s in ("global", "install") if s in parser for pair in parser.items(s)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs if value}
