"""Making and opening wheels with the standard library alone, independently of wheelfix."""

import base64
import csv
import hashlib
import io
import platform
import zipfile
from pathlib import Path

from packaging.tags import parse_tag

# True of anything that this host's compilers build.
HOST_TAG = f"manylinux_{(platform.libc_ver()[1] or '2.17').replace('.', '_')}_x86_64"


def make_wheel(folder, name, files, tag=f"py3-none-{HOST_TAG}", version="1.0", requires=()):
    """Write a valid wheel. `files` maps each member's name to text, bytes or a Path."""
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    wheel = ["Wheel-Version: 1.0", "Generator: test"]
    wheel += [f"Root-Is-Purelib: {'true' if tag.endswith('-any') else 'false'}"]
    wheel += sorted(f"Tag: {each}" for each in parse_tag(tag))
    members = dict(files)
    members.setdefault(f"{info}/METADATA", "\n".join(metadata) + "\n")
    members.setdefault(f"{info}/WHEEL", "\n".join(wheel) + "\n")

    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder) / f"{name}-{version}-{tag}.whl"
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            data = _as_bytes(content)
            _add(archive, member, data, 0o755 if isinstance(content, Path) else 0o644)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            rows.writerow([member, f"sha256={digest.decode()}", len(data)])
        rows.writerow([f"{info}/RECORD", "", ""])
        _add(archive, f"{info}/RECORD", record.getvalue().encode(), 0o644)
    return path


def _as_bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def _add(archive, name, data, mode):
    entry = zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0))
    entry.create_system = 3
    entry.external_attr = (0o100000 | mode) << 16
    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def members(wheel):
    """Each file of a wheel, by name, with its bytes."""
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}


def unpack(wheel, site):
    """Unpack a wheel into a site folder, as `pip install --target` does for any platform."""
    for name, data in members(wheel).items():
        first, *rest = name.split("/")
        if first.endswith(".data") and rest[0] in ("platlib", "purelib"):
            name = "/".join(rest[1:])
        target = Path(site, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
        target.chmod(0o755)
    return Path(site)
