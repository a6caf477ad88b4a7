"""One member as a file, link or node on disk."""

import os
import stat

from runbook_lib.files import set_owner

from . import cache
from .model import Entry
from .reader import Contents, check

CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
NODES = {"socket": stat.S_IFSOCK, "c": stat.S_IFCHR, "b": stat.S_IFBLK}


def set_attributes(target: str | int, entry: Entry) -> None:
    """The owner goes first, because changing it clears the set-id bits."""
    follow = entry.kind != "symlink"
    set_owner(target, entry.uid, entry.gid, follow=follow)
    if follow or os.chmod in os.supports_follow_symlinks:
        os.chmod(target, entry.mode, follow_symlinks=follow)
    os.utime(target, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=follow)


def make(path: str, member: Entry, contents: Contents) -> bool:
    """Make a file, link or node at a free name. False for a socket or device that the system does not allow."""
    if member.kind == "file":
        descriptor = os.open(path, CREATE, 0o600)
        try:
            cache.write(descriptor, contents, member)
            set_attributes(descriptor, member)
        finally:
            os.close(descriptor)
        return True
    check(contents)
    if member.kind == "symlink":
        os.symlink(member.link, path)
    elif member.kind == "fifo":
        os.mkfifo(path, 0o600)
    else:
        kind, major, minor = (member.device or "socket 0 0").split()
        try:
            os.mknod(path, NODES[kind] | 0o600, os.makedev(int(major), int(minor)))
        except PermissionError:
            return False
    set_attributes(path, member)
    return True
