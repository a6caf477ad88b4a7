"""GNU tar headers, whose names are plain bytes.

A header follows from its index row alone, so a reader checks one by making it again. That makes these
bytes part of the format. `tarfile` would take several times as long for each member.
"""

import os
import zlib

from runbook_lib.snapshot.model import Entry

RECORD = 512
TYPES = {"file": b"0", "symlink": b"2", "c": b"3", "b": b"4", "dir": b"5", "fifo": b"6"}
MAGIC = b"ustar  \0" + bytes(64)


def padding(size: int) -> bytes:
    return bytes(-size % RECORD)


def length(entry: Entry) -> int:
    """Of the whole member."""
    return len(header(entry)) + entry.stored_bytes + -entry.stored_bytes % RECORD


def header(entry: Entry) -> bytes:
    """What precedes the entry's contents. Tar has no way to hold a socket."""
    if entry.kind == "socket":
        return b""
    name = os.fsencode(entry.path[1:] + "/" if entry.kind == "dir" else entry.path[1:])
    target = entry.hard_link[1:] or entry.link
    link = os.fsencode(target) if target else b""
    kind, device = str(entry.kind), b""
    if entry.device:
        kind, major, minor = entry.device.split()
        device = _number(int(major), 8) + _number(int(minor), 8)
    flag = b"1" if entry.hard_link else TYPES[kind]
    numbers = _numbers(entry.mode, entry.uid, entry.gid, entry.stored_bytes, entry.mtime_ns // 10**9)
    record = _record(name[:100], numbers, flag, link[:100], device)
    if len(name) > 100:
        record = _long(b"L", name) + record
    return _long(b"K", link) + record if len(link) > 100 else record


def _long(flag: bytes, text: bytes) -> bytes:
    size = len(text) + 1
    return _record(b"././@LongLink", _numbers(0, 0, 0, size, 0), flag, b"", b"") + text + b"\0" + padding(size)


def _numbers(mode: int, uid: int, gid: int, size: int, mtime: int) -> bytes:
    octal = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (mode, uid, gid, size, mtime)
    if len(octal) == 48 and mtime >= 0:
        return octal
    return _number(mode, 8) + _number(uid, 8) + _number(gid, 8) + _number(size, 12) + _number(mtime, 12)


def _number(value: int, width: int) -> bytes:
    """Octal where it fits, otherwise GNU's base 256."""
    if 0 <= value < 8 ** (width - 1):
        return b"%0*o\0" % (width - 1, value)
    return (b"\xff" if value < 0 else b"\x80") + value.to_bytes(width - 1, signed=True)


def _record(name: bytes, numbers: bytes, flag: bytes, link: bytes, device: bytes) -> bytes:
    front = name.ljust(100, b"\0") + numbers
    back = flag + link.ljust(100, b"\0") + MAGIC + device
    # The low half of Adler-32 is the sum of the bytes, exact for up to 256 of them, and faster than sum().
    checksum = (zlib.adler32(front, 0) & 0xFFFF) + (zlib.adler32(back, 0) & 0xFFFF) + 8 * ord(" ")
    return (b"%b%06o\0 %b" % (front, checksum, back)).ljust(RECORD, b"\0")
