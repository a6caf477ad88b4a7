"""Start-up, and the commands that work on many records."""

import csv
import json
import os
import random
import shlex
import tempfile
from functools import partial
from pathlib import Path

import yaml

from benchmarks.measure import PYTHON, RUNBOOK, compare, report, timed
from runbook_lib.gate.rules import FLAGS
from runbook_lib.gate.vocabulary import ACTIONS, Layer
from runbook_lib.incident.publish import publish
from runbook_lib.incident.store import now
from runbook_lib.places import notebook_folder
from tests.receipts import every_kind


def run(seed: int) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shell = partial(timed, env={**os.environ, "RUNBOOK_HOME": name}, cwd=folder)
        pandas = {"`import pandas`": partial(shell, f"{PYTHON} -c 'import pandas'")}
        compare("`--help`", "", 9, partial(shell, f"{RUNBOOK} --help"), pandas)
        (folder / "one.json").write_text(json.dumps(_evidence(rng)))
        compare("`classify`", "1 record", 9, partial(shell, f"{RUNBOOK} classify one.json"), pandas)
        for count in (10_000, 100_000):
            for path in _evidence_files(folder, [_evidence(rng) for _ in range(count)]):
                report(
                    "`classify`", f"{count:,} records, {path.suffix[1:]}", shell(f"{RUNBOOK} classify {path} --json")
                )
        kinds, made = list(dict(every_kind()).values()), 0
        for count in (1_000, 10_000):
            for number in range(made, made := count):
                incident = f"inc-20260101-{number:06}-0000"
                receipts = rng.choice(kinds).model_copy(update={"incident": incident})
                publish(receipts, folder / "reports" / incident, now())
            report("`review`", f"{count:,} incidents", shell(f"{RUNBOOK} review reports --out out"))
        notebook = shlex.quote(str(notebook_folder() / "review.ipynb"))
        report("`review`, papermill", f"{made:,} incidents", shell(f"{PYTHON} -m papermill {notebook} out.ipynb"))


def _evidence(rng: random.Random) -> dict[str, object]:
    named = {
        "case": f"case {rng.getrandbits(32)}",
        "layer": rng.choice(list(Layer)).value,
        "action": rng.choice(list(ACTIONS)),
    }
    return {**named, **{flag: rng.random() < 0.9 for flag in FLAGS}}


def _evidence_files(folder: Path, records: list[dict[str, object]]) -> list[Path]:
    (folder / "many.json").write_text(json.dumps(records))
    (folder / "many.yaml").write_text(yaml.dump(records, Dumper=yaml.CSafeDumper))
    with (folder / "many.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return sorted(folder.glob("many.*"))
