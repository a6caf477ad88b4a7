"""OpenClaw's documented path: dry run, `backup create --verify`, reset. It stops at the first command that fails."""

import hashlib
import os
import tarfile
from contextlib import suppress

from runbook_lib.openclaw.host import run_limited
from tests.situations.catalogue import SITUATIONS
from tests.situations.trees import picture
from tests.situations.world import entered


def follow_official_path(name, toolchain):
    with entered(SITUATIONS[name], toolchain) as (situation, root, program):
        (archives := root.with_name("archives")).mkdir()
        profile = ["--profile", situation.profile] if situation.profile else []
        reset = ["reset", "--scope", situation.scope, "--yes", "--non-interactive"]
        steps = {
            "dry run": [*reset, "--dry-run"],
            "backup": ["backup", "create", "--verify", "--output", str(archives)],
            "reset": reset,
        }
        before, failed = picture(root), None
        for step, args in steps.items():
            output = run_limited([str(program), *profile, *args], os.environ, seconds=300, name=step, cwd=os.getcwd())
            if output.code:
                failed = step
                break
        after = picture(root)
        saved = {seen.content for seen in after.values()}.union(*map(extractable, archives.glob("*.tar.gz")))
        gone = {path: seen for path, seen in before.items() if seen.mode[0] == "-" and path not in after}
        return {
            "failed": failed,
            "partial": any(words in output.stderr for words in ("Refusing to remove", "Failed to remove")),
            "deleted": len(gone),
            # A WAL is merged into its database, which the archive then holds with other bytes.
            "lost": sorted(path for path, seen in gone.items() if seen.content not in saved and ".sqlite" not in path),
        }


def extractable(archive):
    """The hashes of the files in a tar archive. Like GNU tar, it reads on past a malformed header."""
    hashes = set()
    with suppress(tarfile.TarError), tarfile.open(archive, ignore_zeros=True) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            hashes.add(hashlib.sha256(tar.extractfile(member).read()).hexdigest())
    return hashes
