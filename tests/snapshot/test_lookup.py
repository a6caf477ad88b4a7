import hashlib
import os

import pytest

from runbook_lib.snapshot import Lookup, SnapshotError, create

ODD_NAMES = ["b", "b-x", "b.md", 'q"],["', "é", os.fsdecode(b"\xff"), "back\\slash"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Two roots that sort one way as text and the other way by name, with an index of several parts."""
    top = tmp_path_factory.mktemp("wide").resolve()
    roots = [top / "a/home", top / "a-work"]
    for root in roots:
        for name in ODD_NAMES:
            (root / name).mkdir(parents=True)
            for number in range(250):
                (root / name / f"{number}.md").write_bytes(os.fsencode(f"{root}{name}{number}"))
    os.link(roots[1] / "b/0.md", roots[0] / "linked.md")
    return top, create(roots, top / "backups", label="test").archive


def on_disk(place):
    files = [path for path in (place, *place.rglob("*")) if path.is_file() and "backups" not in path.parts]
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_every_place_gives_the_files_that_are_on_disk(wide):
    top, archive = wide
    lookup = Lookup(archive)
    folders = [path for path in top.glob("a*/**") if path.is_dir()]
    for place in (top, *folders, top / "a/home/absent", top / "elsewhere", *map(type(top), list(on_disk(top))[::37])):
        assert lookup.hashes(str(place)) == on_disk(place)


def test_contents_are_read_also_through_a_second_name(wide):
    top, archive = wide
    for path in (top / "a/home/linked.md", top / "a-work/é/249.md"):
        assert b"".join(Lookup(archive).contents(str(path))) == path.read_bytes()
    assert Lookup(archive).covers(str(top / "a/home/absent.md"))
    assert not Lookup(archive).covers(str(top / "a/absent.md"))


@pytest.mark.parametrize("share", [0.001, 0.6, 0.9, 0.9999])
def test_damage_is_an_error_and_never_other_contents(wide, tmp_path, share):
    top, archive = wide
    data = bytearray(archive.read_bytes())
    data[int(len(data) * share)] ^= 0xFF
    (copy := tmp_path / archive.name).write_bytes(data)
    with pytest.raises(SnapshotError):
        lookup = Lookup(copy)
        for path in sorted(lookup.hashes(str(top)))[::100]:
            b"".join(lookup.contents(path))
