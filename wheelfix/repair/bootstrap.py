"""Making a wheel's Python prepare the loader before any of its binaries load.

The block goes into the outermost regular package around each extension module. A namespace
package is shared with other wheels, so it is never given an `__init__.py`: an extension that lies
directly in one, or in no package, gets a stand-in package of its own name instead.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterator

from wheelfix.errors import EditError, InputError, WheelfixError
from wheelfix.platforms.base import Bootstrap
from wheelfix.platforms.options import PlatformOptions
from wheelfix.progress import log
from wheelfix.repair.bootstrap_code import STAND_IN, START, Preparation
from wheelfix.repair.bootstrap_source import MARKER, Source, only_declares_namespace
from wheelfix.text import listing
from wheelfix.wheel.layout import locate

_INIT = "__init__.py"
_COMPILED_INIT = re.compile(r"__init__(\.[^.]+)?\.(pyd|so)")
_SURELY_EXTENSION = re.compile(r"[^.]+(\.[^.]+)?\.pyd|[^.]+\.(abi3|cpython|pypy|graalpy)[^.]*\.so")


def plan_bootstrap(
    members: Collection[str],
    read: Callable[[str], bytes],
    bootstrap: Bootstrap,
    options: PlatformOptions,
) -> dict[str, bytes]:
    """The new content of each member that must change or be added. Its own output needs none."""
    if options.custom_patch and options.namespace_pkg:
        raise InputError(
            "--custom-patch and --namespace-pkg cannot be used together.",
            "Drop --namespace-pkg: with --custom-patch only the marked files change.",
        )
    if not (bootstrap.folders or bootstrap.preloads):
        return {}
    site = _Site(members, read, options.namespace_pkg)
    own = tuple(path for path in (*bootstrap.folders, *bootstrap.preloads) if site.holds(path))
    preparation = Preparation(bootstrap.folders, bootstrap.preloads, own)
    if options.custom_patch:
        planned = _at_markers(site, preparation)
    else:
        planned = _before_users(site, bootstrap.users, preparation)
    return {
        member: content
        for member, content in sorted(planned.items())
        if member not in members or read(member) != content
    }


class _Site:
    """The part of a wheel that is installed into site-packages, by path from there."""

    def __init__(
        self, members: Collection[str], read: Callable[[str], bytes], namespaces: Collection[str]
    ) -> None:
        self.read = read
        located = {member: locate(member) for member in sorted(members)}
        self.files = {path: name for name, (scheme, path) in located.items() if scheme == "site"}
        self._folders = {folder for path in self.files for folder in _folders_of(path)}
        self._named = {f for name in namespaces for f in _folders_of(name.replace(".", "/") + "/")}
        # Python runs a compiled `__init__` in place of the source beside it.
        self._compiled = {
            posixpath.dirname(path)
            for path in self.files
            if _COMPILED_INIT.fullmatch(posixpath.basename(path))
        }
        self._regular: dict[str, bool] = {}

    def holds(self, path: str) -> bool:
        return path == "." or path in self.files or path in self._folders

    def outermost_init(self, path: str) -> str | None:
        """The first `__init__.py` of this wheel alone that runs when `path` is imported."""
        return next((f"{f}/{_INIT}" for f in _folders_of(path) if self._is_regular(f)), None)

    def _is_regular(self, folder: str) -> bool:
        if folder not in self._regular:
            init = self.files.get(f"{folder}/{_INIT}")
            self._regular[folder] = not (
                init is None
                or folder in self._named
                or folder in self._compiled
                or only_declares_namespace(self.read(init))
            )
        return self._regular[folder]

    def entrances(self) -> list[str]:
        """The files of which one runs first, whichever Python module of the wheel is imported."""
        modules = [p for p in self.files if p.endswith(".py") and _is_importable(p)]
        first = (self.outermost_init(p) or ("" if p.endswith(f"/{_INIT}") else p) for p in modules)
        return [path for path in dict.fromkeys(first) if path]

    def is_extension(self, path: str) -> bool:
        name = posixpath.basename(path)
        if not _is_importable(path) or not name.endswith((".so", ".pyd")):
            return False
        if _SURELY_EXTENSION.fullmatch(name):
            return True
        entry_point = f"PyInit_{name.removesuffix('.so')}\0".encode()
        return not name.startswith("lib") and entry_point in self.read(self.files[path])

    def folder_to_make_a_package(self, path: str) -> str | None:
        """The folder above `path` that bears the distribution's name, and so is nobody else's."""
        names = {_plain(f.split("-")[0]) for f in self._folders if f.endswith(".dist-info")}
        for folder in _folders_of(path):
            taken = folder in self._named or any(
                name.startswith((f"{folder}.", f"{folder}/__init__."))
                and name.endswith((".py", ".pyc", ".pyd", ".so"))
                for name in self.files
            )
            if _plain(folder) in names and _is_importable(folder) and not taken:
                return folder
        return None


def _folders_of(path: str) -> Iterator[str]:
    """The folders around a path, outermost first."""
    return (path[: match.start()] for match in re.finditer("/", path))


def _is_importable(path: str) -> bool:
    *folders, name = path.split("/")
    return all(part.isidentifier() for part in (*folders, name.split(".")[0]))


def _plain(name: str) -> str:
    return re.sub(r"[-_./]+", "_", name).lower()


def _before_users(site: _Site, users: Collection[str], plan: Preparation) -> dict[str, bytes]:
    sources: dict[str, bytes] = {}
    typing_stubs: dict[str, bytes] = {}
    libraries = []

    def take(path: str, user: str, default: bytes = b"") -> str:
        # A new file goes into the same part of the wheel as the binary: its root or `.data`.
        member = site.files.get(path) or user.removesuffix(locate(user)[1]) + path
        sources[member] = site.read(member) if path in site.files else default
        return member

    for user in users:
        path = locate(user)[1]
        if site.files.get(path) != user or not site.is_extension(path):
            libraries.append(user)
        elif init := site.outermost_init(path):
            take(init, user)
        elif _COMPILED_INIT.fullmatch(posixpath.basename(path)):
            log.warning("No Python runs before %s, so nothing can prepare the loader.", user)
        else:
            module = path.partition(".")[0]
            member = take(f"{module}/{_INIT}", user, STAND_IN.encode())
            if f"{module}.pyi" in site.files and f"{module}/{_INIT}" not in site.files:
                typing_stubs[f"{member}i"] = site.read(site.files[f"{module}.pyi"])

    required = set(sources)
    # Any module may load a plain library by its path.
    for path in site.entrances() if libraries else ():
        take(path, site.files[path])
    for user in libraries:
        scheme, path = locate(user)
        if scheme == "site" and (init := site.outermost_init(path)):
            required.add(site.files[init])
        elif scheme == "site" and not sources and (folder := site.folder_to_make_a_package(path)):
            log.warning("Adding %s, which prepares the loader.", take(f"{folder}/{_INIT}", user))
    return {**_patch_all(sources, required, plan), **typing_stubs}


def _patch_all(
    sources: dict[str, bytes], required: set[str], plan: Preparation
) -> dict[str, bytes]:
    patched = {}
    for member, content in sources.items():
        try:
            patched[member] = Source(content).patched(plan, _depth(member))
        except EditError as error:
            if member in required:
                raise _cannot_patch(member, error) from error
            log.warning("Leaving %s as it is: %s.", member, error.message)
    return patched


def _at_markers(site: _Site, plan: Preparation) -> dict[str, bytes]:
    patched = {}
    for member in site.files.values():
        content = site.read(member) if member.endswith(".py") else b""
        if MARKER.search(content) or START.encode() in content:
            try:
                result = Source(content).patched_at_marker(plan, _depth(member))
            except EditError as error:
                raise _cannot_patch(member, error) from error
            if result is not None:
                patched[member] = result
    if not patched:
        raise WheelfixError(
            "--custom-patch was given, but no Python file has the line `# wheelfix: patch`.",
            f"Add it before the first use of {listing([*plan.folders, *plan.libraries])}, "
            "or drop --custom-patch.",
        )
    return patched


def _depth(member: str) -> int:
    return locate(member)[1].count("/")


def _cannot_patch(member: str, error: EditError) -> EditError:
    return EditError(
        f"{member} must prepare the loader, but {error.message}.",
        "Mend the file, or put the line `# wheelfix: patch` elsewhere and use --custom-patch.",
    )
