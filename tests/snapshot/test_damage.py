import gzip
import hashlib
import io
import os
import tarfile

import pytest

from runbook_lib import snapshot
from runbook_lib.snapshot import Entry, tar, workers
from runbook_lib.snapshot import archive as layout
from runbook_lib.snapshot.archive import BlockWriter
from tests.snapshot.support import picture, refused


def file(path, content=b"text", **fields):
    digest = hashlib.sha256(content).hexdigest()
    return Entry(path, "file", 0o644, 0, 0, 0, len(content), digest)._replace(**fields)


def forge(archive, members, edit=lambda rows: rows, **in_head):
    """An archive whose checksums all hold, so that only the comparison with its index can object."""
    rows = []
    with archive.open("w+b") as out, workers.threads() as pool:
        stream = BlockWriter(out, pool)
        for entry in members:
            rows.append(entry._replace(offset=stream.position))
            stream.write(tar.header(entry) + (b"text" + tar.padding(4) if entry.stored_bytes else b""))
        head = layout.Head("n", "forged", "2026-01-01T00:00:00+00:00", [], [], 0, 0, stream.finish())
        layout.write_index(out, head._replace(**in_head), edit(rows))
    return archive


def assert_damaged(archive, tmp_path):
    before = {name: row for name, row in picture(tmp_path).items() if name != "."}
    with refused("archive_damaged"):
        snapshot.verify(archive)
    with refused("archive_damaged"):
        snapshot.restore(archive, tmp_path / "to")
    assert {name: row for name, row in picture(tmp_path).items() if name != "."} == before


@pytest.mark.slow
def test_any_changed_bit_or_cut_off_end_fails(taken):
    good = taken.archive.read_bytes()
    with taken.archive.open("r+b", buffering=0) as archive:
        for at in range(len(good)):
            os.pwrite(archive.fileno(), bytes([good[at] ^ 1 << at % 8]), at)
            with pytest.raises(snapshot.SnapshotError):
                snapshot.verify(taken.archive)
            os.pwrite(archive.fileno(), good[at : at + 1], at)
        snapshot.verify(taken.archive)
        for size in reversed(range(0, len(good), 7)):
            archive.truncate(size)
            with refused("archive_damaged"):
                snapshot.verify(taken.archive)


def test_an_archive_packed_again_or_added_to_fails(taken, tmp_path):
    good = taken.archive.read_bytes()
    dropped = io.BytesIO()
    with tarfile.open(taken.archive) as old, tarfile.open(fileobj=dropped, mode="w:gz") as new:
        for member in old.getmembers()[2:]:
            new.addfile(member, old.extractfile(member) if member.isfile() else None)
    changed = gzip.compress(gzip.decompress(good).replace(b"remember", b"Remember"))
    for bad in (dropped.getvalue(), changed, good + gzip.compress(b"more"), good + good):
        taken.archive.write_bytes(bad)
        assert_damaged(taken.archive, tmp_path)


DISAGREEMENTS = {
    "content": lambda rows: [rows[0]._replace(sha256="0" * 64), *rows[1:]],
    "mode": lambda rows: [rows[0]._replace(mode=0o600), *rows[1:]],
    "name": lambda rows: [rows[0]._replace(path="/other"), *rows[1:]],
    "extra first member": lambda rows: rows[1:],
    "extra middle member": lambda rows: rows[::2],
    "extra last member": lambda rows: rows[:-1],
    "missing member": lambda rows: [*rows, file("/d", offset=3072)],
    "text for a number": lambda rows: [rows[0]._replace(size="4")],
    "half a character": lambda rows: [rows[0]._replace(path="/\ud800")],
    "huge number": lambda rows: [rows[0]._replace(uid=2**80)],
}


@pytest.mark.parametrize("edit", DISAGREEMENTS.values(), ids=DISAGREEMENTS)
def test_members_must_agree_with_the_index(tmp_path, edit):
    members = [file("/a"), file("/b"), file("/c")]
    assert len(snapshot.verify(forge(tmp_path / "good", members)).entries) == 3
    assert_damaged(forge(tmp_path / "bad", members, edit), tmp_path)


@pytest.mark.parametrize(
    "in_head",
    [
        {"files": "x"},
        {"bytes": None},
        {"roots": 5},
        {"created": "2026-01-01"},
        {"blocks": [(1, 2**50, 0), (1.5, 1, 0)]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_malformed_head_is_damage_and_spoils_no_listing(tmp_path, in_head):
    assert_damaged(forge(tmp_path / "bad.tar.gz", [file("/a")], **in_head), tmp_path)
    assert [row.problem for row in snapshot.list_archives(tmp_path)] == ["archive_damaged"]


LINK = Entry("/link", "symlink", 0o777, 0, 0, 0, 0, link="../outside")
ESCAPES = {
    "dots": [file("/../outside/new")],
    "relative": [file("-beside")],
    "double slash": [file("//new")],
    "beneath a link": [LINK, file("/link/new")],
    "far beneath a link": [LINK, file("/link/deep/new")],
    "link made afterwards": [file("/link/new"), LINK],
    "same name as a link": [LINK, file("/link")],
    "hard link out": [file("/new", hard_link="/../outside/secret")],
    "hard link to a link": [LINK, file("/new", hard_link="/link", sha256="")],
}


@pytest.mark.parametrize("members", ESCAPES.values(), ids=ESCAPES)
def test_restore_never_writes_outside_its_destination(tmp_path, members):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("text")
    assert_damaged(forge(tmp_path / "bad", members), tmp_path)


def test_a_file_that_fails_its_hash_is_never_handed_out(tmp_path):
    wanted = str(tmp_path / "note")
    bad = snapshot.load(forge(tmp_path / "bad", [file(wanted)], DISAGREEMENTS["content"], roots=[wanted]))
    with refused("archive_damaged"):
        snapshot.read_file(bad, wanted)
    with refused("archive_damaged"):
        b"".join(snapshot.Lookup(bad.archive).contents(wanted))
    with refused("archive_damaged"):
        snapshot.put_back(bad, [wanted])
    assert os.listdir(tmp_path) == ["bad"]


def test_restore_refuses_a_destination_that_is_not_empty(taken, source):
    before = picture(source)
    for destination in (source, source / "config.json"):
        with refused("destination_not_empty") as caught:
            snapshot.restore(taken.archive, destination)
        assert caught.value.exit_code == 2
    assert picture(source) == before


def test_a_missing_archive_and_a_later_format_are_told_apart_from_damage(taken, source, monkeypatch):
    for archive in (source / "absent", source, source / "pipe"):
        with refused("archive_missing"):
            snapshot.verify(archive)
    monkeypatch.setattr(layout, "FORMAT", 0)
    with refused("unknown_format"):
        snapshot.verify(taken.archive)
