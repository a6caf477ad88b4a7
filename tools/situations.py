"""Runs the runbook and OpenClaw's own path on every situation, with the real CLI, and writes docs/situations.md."""

import argparse
import sys
from pathlib import Path
from typing import Any

from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.toolchain import obtain
from tests.situations import recordings
from tests.situations.catalogue import SITUATIONS
from tests.situations.official import follow_official_path
from tests.situations.trees import UNDONE
from tests.situations.world import bound_by_permissions

PAGE = Path(__file__).parents[1] / "docs/situations.md"
MARK = "<!-- `make situations` writes everything below. -->\n"
Row = dict[str, Any]


def _files(number: int) -> str:
    return f"{number} file{'s' * (number != 1)}"


def _is_right(name: str, version: str, ours: Row) -> bool:
    return not ours["faults"] and ours["ending"] == SITUATIONS[name].ending(version)


def _ours(name: str, version: str, ours: Row) -> str:
    if not _is_right(name, version, ours):
        return f"**WRONG**: {ours['ending']}, {len(ours['faults'])} faults"
    return ("reset, undone" if ours["ending"] == UNDONE else f"stops: `{ours['ending']}`") + " †" * (not ours["exact"])


def _official(official: Row) -> str:
    if official["lost"]:
        return f"**loses {_files(len(official['lost']))}**"
    if official["failed"]:
        return f"{official['failed']} fails"
    return f"deletes {_files(official['deleted'])}" + ", stops part way" * official["partial"]


def table(*, whole: bool) -> str:
    """Unless it is whole, only the rows in which either side loses or misjudges something."""
    measured = {version: recordings.load(version) for version in TESTED}
    lines = []
    for version, rows in measured.items():
        undone = sum(row["ours"]["ending"] == UNDONE for row in rows.values())
        faulty = sum(not _is_right(name, version, row["ours"]) for name, row in rows.items())
        losing = sum(bool(row["official"]["lost"]) for row in rows.values())
        lines.append(
            f"- **{version}**, {len(rows)} situations: the runbook resets and undoes {undone}, stops"
            f" {len(rows) - undone}, and loses or misjudges {faulty}. The official path loses files in {losing}."
        )
    heads = [f"{path}, {version}" for version in TESTED for path in ("Runbook", "Official")]
    lines += ["", f"| Situation | {' | '.join(heads)} |", "|---" * (len(heads) + 1) + "|"]
    for name, situation in SITUATIONS.items():
        cells = [f"`{name}`<br>{situation.about}"]
        for version, rows in measured.items():
            cells += [_ours(name, version, rows[name]["ours"]), _official(rows[name]["official"])]
        if whole or any(cell.startswith("**") for cell in cells):
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _measure(name: str, version: str, path: str) -> bool:
    toolchain = obtain(version, print)
    if path == "ours":
        row = bound_by_permissions(recordings.record, name, toolchain)
    else:
        row = {path: bound_by_permissions(follow_official_path, name, toolchain)}
    recordings.store(version, name, row)
    print(name, version, path, row[path], flush=True)
    return path != "ours" or _is_right(name, version, row[path])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.situations", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SITUATION", help="only these")
    parser.add_argument("--release", choices=TESTED, help="only this OpenClaw")
    parser.add_argument("--path", choices=("ours", "official"), help="only this side of the table")
    parser.add_argument("--missing", action="store_true", help="only what has not been measured yet")
    args = parser.parse_args()
    if unknown := set(args.names) - SITUATIONS.keys():
        parser.error(f"no such situation: {', '.join(sorted(unknown))}")
    right = [
        _measure(name, version, path)
        for path in ([args.path] if args.path else ("ours", "official"))
        for version in ([args.release] if args.release else TESTED)
        for name in args.names or SITUATIONS
        if not (args.missing and path in recordings.load(version).get(name, {}))
    ]
    rows = [rows.get(name, {}) for rows in map(recordings.load, TESTED) for name in SITUATIONS]
    if all("ours" in row and "official" in row for row in rows):
        PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + "\n" + table(whole=False))
        print(table(whole=True))
    else:
        print("Some rows are not measured yet, so the table stays as it is. Go on with --missing.")
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
