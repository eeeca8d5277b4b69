"""The records of a zip file, as PKWARE's APPNOTE lays them out."""

from __future__ import annotations

from struct import Struct
from typing import NamedTuple

# signature, version needed, flags, method, time and date, CRC, compressed size, size,
# lengths of name and extra
LOCAL = Struct("<4sHHHIIIIHH")
# signature, version made by, then as LOCAL, then length of comment, disk, internal attributes,
# external attributes, offset of the local header
CENTRAL = Struct("<4sHHHHIIIIHHHHHII")
# signature, disk, disk of the directory, entries on this disk, entries, size and offset of the
# directory, length of comment
END = Struct("<4sHHHHIIH")
# signature, size of the rest, version made by, version needed, then as END without the comment
END64 = Struct("<4sQHHIIQQQQ")
# signature, disk, offset of END64, disks
LOCATOR64 = Struct("<4sIQI")
# id, size
EXTRA = Struct("<HH")

LOCAL_SIGNATURE = b"PK\3\4"
CENTRAL_SIGNATURE = b"PK\1\2"
END_SIGNATURE = b"PK\5\6"
END64_SIGNATURE = b"PK\6\6"
LOCATOR64_SIGNATURE = b"PK\6\7"

STORED, DEFLATED, BZIP2, LZMA = 0, 8, 12, 14
ENCRYPTED_FLAGS, DESCRIPTOR_FLAG, UTF8_FLAG = 0x2061, 0x8, 0x800
ZIP64_EXTRA, UNICODE_PATH_EXTRA = 0x0001, 0x7075
SEE_ZIP64 = 0xFFFFFFFF


class Member(NamedTuple):
    """A file in a wheel. `mode` holds its permission bits."""

    name: str
    size: int
    compressed_size: int
    mode: int
    method: int = DEFLATED
    crc: int = 0
    offset: int = 0
    """Where its compressed bytes begin in the archive."""
