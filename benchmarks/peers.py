"""The builds of borg and restic that snapshots are compared with. Each is fetched once, into the runbook's cache."""

import shlex
import subprocess
import sys
from pathlib import Path

from runbook_lib.cli.common import say
from runbook_lib.training.toolchain import build_once, cache_folder, from_conda_forge

_BORG_NEEDS = "build-essential pkg-config python3-dev libssl-dev libacl1-dev liblz4-dev libzstd-dev libxxhash-dev"


def borg() -> str:
    def build(folder: Path) -> None:
        say("Building borg 1.4 from PyPI. This happens once.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "borgbackup==1.4.*"]).returncode:
            raise SystemExit(f"borg could not be built. On Debian it needs: apt install {_BORG_NEEDS}")

    # The folder is renamed once it is whole, so its `borg` script names an interpreter that is not there.
    return shlex.join([str(build_once(cache_folder() / "borg-1.4", build) / "bin/python"), "-m", "borg"])


def restic() -> str:
    return shlex.quote(str(from_conda_forge("restic 0.18.*", "restic-0.18", say) / "bin/restic"))
