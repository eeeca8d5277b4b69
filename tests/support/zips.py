"""Zips written byte by byte, so that any field can be made to lie."""

import struct
import zlib
from dataclasses import dataclass, field

from zlib_ng.zlib_ng import crc32_combine

from tests.support.wheels import make_wheel, members


@dataclass
class Entry:
    """`local` and `central` override fields of one header, and `both` of the two."""

    name: str | bytes
    data: bytes = b"content"
    both: dict = field(default_factory=dict)
    local: dict = field(default_factory=dict)
    central: dict = field(default_factory=dict)
    packed: bytes | None = None
    after: bytes = b""


def deflated(data):
    engine = zlib.compressobj(6, zlib.DEFLATED, -15)
    return engine.compress(data) + engine.flush()


def zip_bytes(entries, comment=b""):
    body, directory = bytearray(), bytearray()
    for entry in entries:
        packed = deflated(entry.data) if entry.packed is None else entry.packed
        is_text = isinstance(entry.name, str)
        fields = {
            "name": entry.name.encode() if is_text else entry.name,
            "flags": 0x800 if is_text else 0,
            "method": 8,
            "crc": zlib.crc32(entry.data),
            "packed": len(packed),
            "size": len(entry.data),
            "extra": b"",
            "comment": b"",
            "mode": 0o100644,
            "offset": len(body),
            **entry.both,
        }
        local, central = {**fields, **entry.local}, {**fields, **entry.central}
        body += b"PK\3\4" + _shared(local) + local["name"] + local["extra"] + packed + entry.after
        rest = (len(central["comment"]), 0, 0, central["mode"] << 16, central["offset"])
        directory += b"PK\1\2\x14\3" + _shared(central) + struct.pack("<HHHII", *rest)
        directory += central["name"] + central["extra"] + central["comment"]
    end = (0, 0, len(entries), len(entries), len(directory), len(body), len(comment))
    return bytes(body + directory + b"PK\5\6" + struct.pack("<HHHHIIH", *end) + comment)


def _shared(fields):
    sizes = (fields["packed"], fields["size"], len(fields["name"]), len(fields["extra"]))
    start = (20, fields["flags"], fields["method"], 0, 0x21, fields["crc"])
    return struct.pack("<HHHHHIIIHH", *start, *sizes)


def wheel_with(folder, *entries, **options):
    """A wheel that is sound but for these entries, which RECORD does not list."""
    path = make_wheel(folder, "demo", {"demo/__init__.py": ""}, **options)
    path.write_bytes(zip_bytes([*entries, *(Entry(*each) for each in members(path).items())]))
    return path


def streamed(name, data=b"content"):
    """An entry as a tool writes it that cannot seek."""
    descriptor = struct.pack("<4sIII", b"PK\7\10", zlib.crc32(data), len(deflated(data)), len(data))
    blank = {"crc": 0, "packed": 0, "size": 0}
    return Entry(name, data, both={"flags": 8}, local=blank, after=descriptor)


def zeros(name, mebibytes):
    """A true entry of that many MiB of zeros, made without compressing them all."""
    block = bytes(2**20)
    engine = zlib.compressobj(9, zlib.DEFLATED, -15)
    piece = engine.compress(block) + engine.flush(zlib.Z_FULL_FLUSH)
    crc, block_crc = 0, zlib.crc32(block)
    for _ in range(mebibytes):
        crc = crc32_combine(crc, block_crc, len(block))
    packed = piece * mebibytes + b"\3\0"
    wide = struct.pack("<HHQQ", 1, 16, mebibytes << 20, len(packed))
    fields = {"crc": crc, "size": 0xFFFFFFFF, "packed": 0xFFFFFFFF, "extra": wide}
    return Entry(name, both=fields, packed=packed)
