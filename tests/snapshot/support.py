"""An independent view of the disk, and child processes for tests that need to be killed or unprivileged."""

import ctypes
import functools
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

from runbook_lib.errors import RunbookError
from runbook_lib.snapshot import reader, workers, writer

NOBODY = 65534
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
TARS = [program for program in ("tar", "bsdtar") if shutil.which(program)]


def picture(root, *, seconds=False):
    """Everything that a restore must bring back, by relative name."""
    seen, inodes = {}, {}

    def visit(path):
        status = os.lstat(path)
        name, content = os.path.relpath(path, root), None
        if stat.S_ISREG(status.st_mode):
            content = path.read_bytes(), inodes.setdefault(status.st_ino, name)
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        mtime = status.st_mtime_ns // (10**9 if seconds else 1)
        seen[name] = stat.filemode(status.st_mode), status.st_uid, mtime, content
        if stat.S_ISDIR(status.st_mode):
            for child in sorted(path.iterdir()):
                visit(child)

    visit(Path(root))
    return seen


def share_out(patch, *, processes):
    """Have a small tree split among workers as a large one is."""
    patch.setattr(workers, "MANY_NAMES", 0 if processes else 10**6)
    for module in (writer, reader):
        patch.setattr(module, "PART_BYTES", 3 * writer.NAME_BYTES)


def under(destination, path):
    return destination / str(path).lstrip("/")


@contextmanager
def refused(code):
    with pytest.raises(RunbookError) as caught:
        yield caught
    assert caught.value.code == code


@contextmanager
def fresh_folder():
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder).resolve()
        finally:
            # Python's own clean-up trips over a link in a read-only folder.
            subprocess.run(["chmod", "-R", "u+rwx", folder], check=True)


def in_child(work):
    """Run `work` in a fork, and return its exit code: 0, 1 for an exception, or minus a signal."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        signal.alarm(300)  # a hang fails one test, not the whole run
        work()
    except BaseException:
        os.write(2, traceback.format_exc().encode())
        os._exit(1)
    os._exit(0)


def unprivileged(test):
    """Run `test(folder)` as a user to whom permissions apply."""

    def work():
        if os.geteuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
            tempfile.tempdir = "/tmp"
        with fresh_folder() as folder:
            test(folder)

    def run():
        assert in_child(work) == 0

    return run


def with_mounts(test):
    """Run the test in a mount namespace of its own, where it may call `mount`."""

    def work(arguments):
        maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
        assert ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        test(**arguments)

    @functools.wraps(test)
    def run(**arguments):
        if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
            pytest.skip("Mounting needs Linux with user namespaces")
        assert in_child(lambda: work(arguments)) == 0

    return run


def mount(folder, *, kib=4000, same_as=None):
    folder.mkdir(parents=True)
    how = ["--bind", same_as] if same_as else ["-t", "tmpfs", "-o", f"size={kib}k", "small"]
    subprocess.run(["mount", *how, folder], check=True)


def furnish(root):
    """A small tree with one of everything that tar can hold."""
    (root / "notes/empty").mkdir(parents=True)
    (root / "notes/today.md").write_text("remember this\n")
    (root / "config.json").write_text("{}")
    (root / "config.json").chmod(0o600)
    (root / "locked").mkdir()
    os.link(root / "notes/today.md", root / "locked/twin.md")
    (root / "locked").chmod(0o555)
    (root / "latest").symlink_to("notes/today.md")
    os.mkfifo(root / "pipe")
    return root
