"""What the real CLI answered and removed in each situation, so that the quick form needs no Node."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.install import Install
from runbook_lib.training.toolchain import Toolchain
from tests.situations.catalogue import SITUATIONS
from tests.situations.ours import take_through
from tests.situations.trees import ROOT, picture
from tests.situations.world import entered

FOLDER = Path(__file__).with_name("recorded")
_COMMANDS = {"config validate": "validate", "reset --dry-run": "dry run", "reset --scope": "reset"}
_NEUTRAL_FOLDER = re.compile(r"/\S*/runbook-\w{8}")
_really_run = Install.run


def load(version):
    path = FOLDER / f"{version}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def store(version, name, measured):
    rows = load(version)
    rows[name] = rows.get(name, {}) | measured
    lines = [f"{json.dumps(name)}: {json.dumps(rows[name], sort_keys=True)}" for name in SITUATIONS if name in rows]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{version}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


class Recorder:
    """Stands between the product and the real CLI, and sees what a reset removes before anything is put back."""

    def __init__(self, root):
        self.root, self.answers, self.removed = root, {}, {}

    @contextmanager
    def listening(self):
        with mock.patch.object(Install, "run", lambda openclaw, *args, **_: self._run(openclaw, args)):
            yield self

    def _run(self, openclaw, args):
        if args[0] == "backup":  # its preview decides nothing, and costs a fifth of the time
            return Output(1, "", "")
        command, before = _COMMANDS[" ".join(args[:2])], picture(self.root)
        output = self.answer(command, openclaw, args)
        if command == "reset":
            after = picture(self.root)
            self.removed = {name: seen for name, seen in before.items() if name not in after}
        return output

    def answer(self, command, openclaw, args):
        """Each question is put once: the dry run before the action is answered as the first was."""
        if command not in self.answers:
            output = _really_run(openclaw, *args)
            # What a real reset says decides nothing.
            texts = ("", "") if command == "reset" else (output.stdout, output.stderr)
            self.answers[command] = [output.code, *map(self._neutral, texts)]
            return output
        code, *texts = self.answers[command]
        return Output(code, *(text.replace(ROOT, str(self.root)) for text in texts))

    def _neutral(self, text):
        unboxed = "".join(line for line in text.splitlines(keepends=True) if line[0] not in "│◇├")  # boxes wrap paths
        return _NEUTRAL_FOLDER.sub("/CWD", unboxed.replace(str(self.root), ROOT))

    @property
    def recording(self):
        return self.answers | {"removes": [name for name in self.removed if str(Path(name).parent) not in self.removed]}


class Player(Recorder):
    def __init__(self, root, recording):
        super().__init__(root)
        self.answers = dict(recording)

    def answer(self, command, openclaw, args):
        for path in (self.root / name for name in self.answers["removes"] if command == "reset"):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        return super().answer(command, openclaw, args)


def record(name, toolchain):
    with entered(SITUATIONS[name], toolchain) as world, Recorder(world.root).listening() as cli:
        return {"ours": take_through(world, cli), "cli": cli.recording}


@contextmanager
def replaying(name, version, situation=None, claims=None):
    """`situation` varies the tree of the recording `name`; `claims` is another version for the CLI to give."""
    nothing_runs = Toolchain(version, Path(shutil.which("false")), Path(shutil.which("false")))
    with (
        entered(situation or SITUATIONS[name], nothing_runs) as world,
        mock.patch.object(Install, "version", lambda _: claims or version),
        mock.patch("runbook_lib.openclaw.host.packaged_version", lambda _: claims or version),
        mock.patch("os.sync"),
        Player(world.root, load(version)[name]["cli"]).listening() as cli,
    ):
        yield world, cli


def replay(name, version):
    with replaying(name, version) as (world, cli):
        return take_through(world, cli)
