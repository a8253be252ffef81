"""What the user's tools are set to use: where they keep their caches, and which proxy they go through."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from bash_agent.changes import places
from bash_agent.config.hosts import Destination, normal_host
from bash_agent.sandbox.guards import text_of


class _Tool(NamedTuple):
    """One whose cache is not found by the word `cache` in a setting, or in ~/.cache."""

    program: str
    variable: str
    default: str = ""
    part: str = ""
    """The cache within that folder."""
    kept: str = ""
    """What lies in it and is no cache. A change to these is refused, and not kept from the user."""


_TOOLS = (
    _Tool("npm", "npm_config_cache", "~/.npm"),
    _Tool("cargo", "CARGO_HOME", "~/.cargo", kept="bin env config config.toml .crates.toml .crates2.json"),
    _Tool("go", "GOPATH", "~/go", part="pkg"),
    _Tool("gradle", "GRADLE_USER_HOME", "~/.gradle", kept="gradle.properties init.d init.gradle"),
    _Tool("uvx", "UV_TOOL_DIR", "~/.local/share/uv/tools"),
    _Tool("", "PRE_COMMIT_HOME"),
    _Tool("", "PLAYWRIGHT_BROWSERS_PATH"),
    _Tool("", "CCACHE_DIR"),
    _Tool("", "HF_HOME"),
)
_ELSEWHERE = """~/.m2/repository ~/.config/go/telemetry ~/.yarn/berry ~/.bun/install/cache ~/.ccache
    ~/.local/share/pnpm/store ~/.local/share/virtualenv ~/.local/share/uv/credentials ~/.config/configstore"""
_OWN_FILES = """/etc/pip.conf ~/.pip/pip.conf {config}/pip/pip.conf {config}/uv/uv.toml ~/.npmrc ~/.yarnrc
    ~/.yarnrc.yml {config}/go/env {config}/ccache/ccache.conf {config}/pypoetry/config.toml ~/.m2/settings.xml
    ~/.gitconfig {config}/git/config ~/.cargo/config.toml ~/.curlrc ~/.wgetrc"""
_FILE_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig")
_PROJECT_FILES = (".npmrc", ".yarnrc.yml", "uv.toml", "pyproject.toml")
_CACHE = r"cache(?:[_-]?(?:dir|folder|home|path))?"
_VALUE = r"""(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'<;&|]+))"""
_IN_FILE = rf"(?im)^[ \t]*<?(?:[\w-]{{0,40}}{_CACHE}|store-dir|localRepository)\s*[=:> ][ \t]*{_VALUE}"
# A bare `cache` is a script's own variable, or an option that takes no value.
_IN_COMMAND = (
    rf"(?:(?i:(?<![\w-])\w{{2,40}}{_CACHE}=)|--(?:cache-dir|cache-folder|store-dir)[= ]"
    rf"|\bnp[mx] [^;&|\n]{{0,200}}?--cache[= ]){_VALUE}"
)
_PROXY_VARIABLE = r"(?i)(npm_config_|pip_|cargo_)?((https?|all)_)?proxy"
_PROXY_SETTING = r"""(?im)^[ \t]*(?:https?[_-])?proxy\s*=\s*["']?((?:http://)?[^\s"'/]+)/?["']?\s*$"""


class Cache(NamedTuple):
    folder: str
    may_create: bool = False
    """If it is missing, since a layer needs a folder to lie on."""
    kept: tuple[str, ...] = ()


class ToolSettings:
    def __init__(self, variables: Mapping[str, str], users_own: Mapping[str, str], cwd: str) -> None:
        """`users_own` are those of the shell's `variables` that no confined command has set."""
        self.variables, self._users_own, self._cwd = variables, users_own, cwd
        self._folders = (cwd, *places.ancestors(cwd))
        self._home = users_own.get("HOME") or places.home()
        config = users_own.get("XDG_CONFIG_HOME") or "~/.config"
        names = [name.format(config=config) for name in _OWN_FILES.split()]
        names += filter(None, map(users_own.get, _FILE_VARIABLES))
        self._files = {name: text_of(self._path(name, "/")) for name in names}
        self.main_cache = self._path(users_own.get("XDG_CACHE_HOME") or "~/.cache", self._home)

    def _path(self, written: str, base: str) -> str:
        path = re.sub(r"\$\{?(\w+)\}?", lambda name: self.variables.get(name[1], name[0]), written)
        return os.path.realpath(os.path.join(base, re.sub(r"^~(?=/|$)", lambda _: self._home, path)))

    def caches(self, cmd: str) -> Iterator[Cache]:
        cwd = self._cwd
        yield Cache(self.main_cache, True)
        for tool in _TOOLS:
            if named := self.variables.get(tool.variable) or tool.default:
                folder = os.path.normpath(os.path.join(self._path(named, cwd), tool.part))
                if named in (tool.default, self._users_own.get(tool.variable)) or _is_plainly_a_cache(folder):
                    kept = tuple(f"{folder}/{name}" for name in tool.kept.split())
                    yield Cache(folder, named != tool.default, kept)
        yield from (Cache(self._path(each, "/")) for each in _ELSEWHERE.split())

        def assigned(variables: Mapping[str, str]) -> list[str]:
            return [f'{name}="{value}"' for name, value in variables.items() if "cache" in name.lower()]

        found = [*self._named_in(_IN_FILE, self._files.values(), cwd)]
        found += self._named_in(_IN_COMMAND, assigned(self._users_own), cwd)
        claimed = [*self._named_in(_IN_COMMAND, [cmd, *assigned(self.variables)], cwd)]
        for folder in self._folders:
            claimed += self._named_in(
                _IN_FILE, [text_of(f"{folder}/{name}") for name in _PROJECT_FILES], folder
            )
        yield from (Cache(path, True) for path in (*found, *filter(_is_plainly_a_cache, claimed)))

    def _named_in(self, pattern: str, texts: Iterable[str], base: str) -> Iterator[str]:
        for value in ("".join(forms) for text in texts for forms in re.findall(pattern, text)):
            is_path = value.startswith(("/", "~", "$", "../")) and "\0" not in value
            if is_path and "$" not in (path := self._path(value, base)):
                yield path

    def redirections(self) -> dict[str, str]:
        """For the tools that have never run here, whose folder is then not made."""
        texts = [*self._files.values(), *(text_of(f"{each}/.npmrc") for each in self._folders)]
        has_npm_cache = any(re.search(r"(?m)^[ \t]*cache\s*=", text) for text in texts)
        return {
            tool.variable: f"{self.main_cache}/{tool.program}"
            for tool in _TOOLS
            if tool.default and not os.path.isdir(self._path(tool.default, "/"))
            if not {tool.variable, tool.variable.upper()} & self.variables.keys()
            if not (tool.program == "npm" and has_npm_cache)
            if shutil.which(tool.program, path=self.variables.get("PATH"))
        }

    def proxies(self) -> tuple[dict[Destination, str], dict[str, str]]:
        """The user's, and variables that name each as a plain HTTP proxy with no password."""
        named = {name: url for name, url in self._users_own.items() if re.fullmatch(_PROXY_VARIABLE, name)}
        in_files = [url for text in self._files.values() for url in re.findall(_PROXY_SETTING, text)]
        proxies = dict(filter(None, map(_proxy_at, [*in_files, *named.values()])))
        plain = {
            name: f"http://{found[0].authority}" for name, url in named.items() if (found := _proxy_at(url))
        }
        return proxies, {name: url for name, url in plain.items() if re.search("@|socks", named[name])}


def _is_plainly_a_cache(folder: str) -> bool:
    """For one that a command could have named. In a cache, writes are diverted and no name is a secret's."""
    top = os.path.relpath(folder, above := places.nearest_folder(folder)).partition("/")[0]
    return "cache" in f"{os.path.basename(above)}/{top}".lower() or os.path.isfile(f"{folder}/CACHEDIR.TAG")


def _proxy_at(written: str) -> tuple[Destination, str] | None:
    """None for one that is spoken to through TLS, which is then a host like any other."""
    try:
        parts = urlsplit(url := written.strip() if "://" in written else f"http://{written.strip()}")
        usual_port = {"http": 80, "socks": 1080, "socks5": 1080, "socks5h": 1080}[parts.scheme]
        return Destination(normal_host(parts.hostname or ""), parts.port or usual_port), url
    except (ValueError, KeyError):
        return None
