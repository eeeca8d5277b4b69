"""Where vendored DLLs go, and what brings them within the loader's reach.

A PE file cannot name a folder. So either Python adds the folder first, or the DLL lies beside
the file that the load starts from.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence

from wheelfix.platforms.base import Bootstrap, Layout, Link, Shipped
from wheelfix.progress import log
from wheelfix.wheel.layout import locate


def vendor_folder(
    default: str, members: Collection[str], extensions: Collection[str], *, may_move: bool
) -> str:
    """`default`, unless lying beside the wheel's own binaries spares them any Python."""
    for extension in extensions:
        if "/" not in locate(extension)[1]:
            return posixpath.dirname(extension)
    homes = {posixpath.dirname(m) for m in members if m.lower().endswith((".dll", ".exe"))}
    return homes.pop() if may_move and not extensions and len(homes) == 1 else default


def bootstrap(binaries: Sequence[Shipped], layout: Layout) -> Bootstrap:
    users: list[str] = []
    folders: list[str] = []
    preloads: list[str] = []
    by_path = {each.path: each for each in binaries}
    linked = {link.target.path for each in binaries for link in each.links if link.target}
    for root in binaries:
        if _runs_before_python(root) or (root.path in linked and not root.is_extension):
            continue
        wanted = len(folders) + len(preloads)
        if root.source is not None:
            folders.append(root.folder)  # It was included to be loaded by name.
        for user, link in _closure(root, by_path):
            if link.target is None or (link.place == "inside" and link.reachable):
                continue
            is_sibling = link.place == "sibling"
            if is_sibling or link.target.folder != root.folder:
                folders += [each.folder for each in (*link.brings, link.target)]
            # A delay import is loaded by a plain LoadLibrary, which ignores the added folders.
            # A sibling's folder may be one that wheels share, so only the file tells where it is.
            if is_sibling or is_delayed(user, link):
                preloads.append(link.target.path)
        if len(folders) + len(preloads) > wanted:
            users.append(root.member)
    return Bootstrap(
        tuple(users),
        tuple(dict.fromkeys(map(layout.in_site, folders))),
        tuple(dict.fromkeys(map(layout.in_site, preloads))),
    )


def copies(binaries: Sequence[Shipped]) -> dict[str, str]:
    """A copy of each DLL beside each root that no Python can prepare the loader for."""
    by_path = {each.path: each for each in binaries}
    taken = {each.path.lower() for each in binaries}
    planned = {}
    for root in filter(_runs_before_python, binaries):
        for _, link in _closure(root, by_path):
            if link.target is None or f"{root.folder}/{link.target.file_name}".lower() in taken:
                continue
            if library := by_path.get(link.target.path):
                beside = posixpath.join(posixpath.dirname(root.member), library.file_name)
                planned[beside] = library.member
            else:
                log.warning(
                    "%s needs %s of another wheel, and runs before any Python can add its folder.",
                    root.member,
                    link.name,
                )
    return planned


def _runs_before_python(binary: Shipped) -> bool:
    is_package = binary.is_extension and binary.file_name.startswith("__init__.")
    is_top_package = is_package and locate(binary.member)[1].count("/") == 1
    return is_top_package or binary.binary.kind == "executable"


def _closure(root: Shipped, by_path: Mapping[str, Shipped]) -> Iterator[tuple[Shipped, Link]]:
    """Every link that is followed when `root` loads, with the binary that has it."""
    order, seen = [root], {root.path}
    for user in order:
        for link in user.links:
            yield user, link
            if link.target and (path := link.target.path) in by_path and path not in seen:
                seen.add(path)
                order.append(by_path[path])


def is_delayed(user: Shipped, link: Link) -> bool:
    optional = any(each.optional and each.name == link.name for each in user.binary.needed)
    return optional and not link.first and any(s.library == link.name for s in user.binary.imports)
