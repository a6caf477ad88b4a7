"""A real file system that fills up: a small tmpfs in a mount namespace of the test's own."""

import json
import shutil
import subprocess

import pytest

from tests.faults.rig import RUNBOOK

pytestmark = pytest.mark.real

# Afterwards the files are back on the large disk, as if room had been made.
ON_A_SMALL_DISK = """
set -e
folder=$1 before=$2; shift 2
mv "$folder" "$folder.large"; mkdir "$folder"
mount -t tmpfs -o size=160m,mode=700 small "$folder"
cp -a "$folder.large/." "$folder"; rm -rf "$folder.large"
sh -c "$before"
"$@" || true
rm -f "$folder/filler"; cp -a "$folder" "$folder.large"
umount "$folder"; rmdir "$folder"; mv "$folder.large" "$folder"
"""


@pytest.fixture(autouse=True)
def _needs_mount_namespaces():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("A full disk needs Linux with user namespaces")


def fill(folder, leave="0"):
    return f"cat /dev/zero >'{folder}/filler' 2>/dev/null; truncate -s -{leave} '{folder}/filler'"


def on_small_disk(rig, folder, before, *args):
    done = rig.call("unshare", "-rm", "sh", "-c", ON_A_SMALL_DISK, "sh", folder, before, *RUNBOOK, *args, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_without_room_for_the_snapshot_nothing_is_reset_until_there_is(rig):
    folder = rig.root / "runbook/snapshots"
    rig.witnesses[0].touch()  # so that a fresh snapshot is due
    rig.original = rig.tree()
    answer = on_small_disk(rig, folder, fill(folder, "4K"), "resume", rig.id)
    assert (answer["state"], answer["reasons"][0]) == ("backup_unverified", "no_room")
    assert rig.differences() == rig.resets() == []
    rig.resume_and_check()


def test_without_room_for_the_record_nothing_is_reset(rig):
    folder = rig.root / "runbook"
    assert on_small_disk(rig, folder, fill(folder), "resume", rig.id)["error"]["code"] == "disk_full"
    assert rig.differences() == rig.resets() == []
    assert rig.runbook("status", rig.id)["state"] == "ready_to_reset"


@pytest.mark.parametrize("disk", ["runbook", "home"])
def test_a_disk_that_fills_after_the_reset_loses_nothing(rig, disk):
    (rig.bin / "after-reset").write_text(fill(rig.root / disk))
    answer = on_small_disk(rig, rig.root / disk, "true", "resume", rig.id)
    assert (answer.get("state") or answer["error"]["code"]) in ("disk_full", "memory_unverified")
    assert rig.differences(kept_only=True) == []
    rig.resume_and_check()
    assert rig.resets() == ["whole"]
    rig.undo_and_check()


def test_undo_without_room_for_its_snapshot_can_use_another_disk(after_reset):
    rig, folder = after_reset, after_reset.root / "runbook/snapshots"
    assert on_small_disk(rig, folder, fill(folder), "undo", rig.id, "--yes")["error"]["code"] == "no_room"
    elsewhere = ("--backup-dir", str(rig.root / "elsewhere"))
    assert on_small_disk(rig, folder, fill(folder), "undo", rig.id, "--yes", *elsewhere)["done"]
    assert rig.differences() == []
