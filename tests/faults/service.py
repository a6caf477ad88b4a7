"""Stands in for systemd behind `openclaw gateway status|stop|start`, and supervises a real gateway.

Flags and answers follow gatherDaemonStatus, runDaemonStop and runServiceStart in OpenClaw's source.
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

HERE = Path(__file__).parent
PID = HERE / "service.pid"


def running():
    with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
        process = psutil.Process(int(PID.read_text()))
        if process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def main():
    profile, (command, *flags) = sys.argv[1:3], sys.argv[4:]
    old = json.loads((HERE / "package.json").read_text())["version"].startswith("2026.7")
    known = {"status": {"--json", "--no-probe"}, "start": {"--json"}, "stop": {"--json"} if old else {"--force"}}
    if set(flags) - known[command] or (command == "stop" and not old and "--force" not in flags):
        sys.exit("OpenClaw would refuse these flags.")
    with (HERE / "orders").open("a") as orders:
        print(command, file=orders)
    if (HERE / f"refuses-{command}").exists():
        sys.exit(f"Gateway {command} failed")
    process = running()
    if command == "status":
        runtime = {"status": "running", "subState": "running", "pid": process.pid} if process else {"status": "stopped"}
        print(json.dumps({"service": {"loaded": True, "runtime": runtime}}))
    elif command == "stop" and process:
        process.terminate()
        while running():
            time.sleep(0.1)
    elif command == "start":
        if not process:
            with (HERE / "service.log").open("a") as log:
                argv = [(HERE / "real").read_text(), *profile, "gateway", "run"]
                started = subprocess.Popen(argv, cwd=HERE, stdout=log, stderr=log, start_new_session=True)
            PID.write_text(str(started.pid))
        print(json.dumps({"ok": True, "result": "started"}))


if __name__ == "__main__":
    main()
