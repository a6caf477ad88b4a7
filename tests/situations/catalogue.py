"""Installs that people really have, and how a reset of each must end."""

import json
import os
import stat

from tests.situations.trees import (
    MIDDLE,
    ROOT,
    UNDONE,
    Situation,
    archive,
    crashed_database,
    hard_link,
    link,
    node,
)

STATE, CONFIG, WORKSPACE = ".openclaw", ".openclaw/openclaw.json", ".openclaw/workspace"


def files(folder, *names):
    return dict.fromkeys(os.path.normpath(f"{folder}/{name}") for name in names)


def config(workspace=None, top=None, **agents):
    agents |= {"defaults": {"workspace": workspace}} if workspace else {}
    return json.dumps({"gateway": {"mode": "local"}} | ({"agents": agents} if agents else {}) | (top or {}), indent=2)


def install(state=STATE, workspace=None, text=None, name="openclaw.json"):
    """Unless `text` is given, the config names the workspace only if that is given."""
    memory = files(workspace or f"{state}/workspace", "MEMORY.md", "memory/2026-01-01.md")
    settings = {f"{state}/{name}": text or config(workspace and f"~/{workspace}")}
    return settings | files(state, "credentials/example/token.json") | memory


def chat(agents):
    turn = {"type": "message", "message": {"role": "user", "content": "remember this"}}
    return {
        f"{agents}/main/sessions/sessions.json": '{"agent:main:main": {"sessionId": "s1", "updatedAt": 1767225600000}}',
        f"{agents}/main/sessions/s1.jsonl": f'{{"type": "session", "version": 3, "id": "s1"}}\n{json.dumps(turn)}\n',
    }


def team(**agents):
    others = files(".", "work-ws/MEMORY.md", "work-agent/notes.json", ".openclaw/workspace-kid/MEMORY.md")
    return install(text=config(**agents)) | others


def holding(*names):
    return PLAIN | files(WORKSPACE, *names)


PLAIN = install()
TEMP_NAMES = ("draft.tmp", "report.tmp.md", "tuning.pid", "site.tmp/index.html")
ODD = "My Notes é 日本語\nline two"
WORK = {"workspace": "~/work-ws", "agentDir": "~/work-agent"}
PROFILES = PLAIN | install(".openclaw-work") | files(STATE, "workspace-work/MEMORY.md")
LEGACY = install(".clawdbot", "clawd", name="clawdbot.json")
TRUNCATED = install(workspace="ws", text=config("~/ws")[:-11])
BY_VARIABLE = install(workspace="ws", text=config("~/${NOTES}"))
SPLIT = {"etc/claw.json": config()} | files(".", "oc/.openclaw/media/a.png", "secrets/token.json", "ws/MEMORY.md")
SPLIT_ENV = {
    "OPENCLAW_HOME": f"{ROOT}/oc",
    "OPENCLAW_CONFIG_PATH": f"{ROOT}/etc/claw.json",
    "OPENCLAW_OAUTH_DIR": f"{ROOT}/secrets",
    "OPENCLAW_WORKSPACE_DIR": f"{ROOT}/ws",
}
PROJECT = holding(".git/HEAD", ".git/objects/ab/cdef", "app/node_modules/patched/index.js") | {
    f"{WORKSPACE}/pipe": node(stat.S_IFIFO | 0o644),
    f"{WORKSPACE}/socket": node(stat.S_IFSOCK | 0o600),
}
WITH_TOKEN = config(f"{ROOT}/{WORKSPACE}", {"gateway": {"mode": "local", "auth": {"mode": "token", "token": "t" * 32}}})
KEY_FILE = {"secrets": {"providers": {"keys": {"source": "file", "path": "~/.openclaw/keys.json", "mode": "json"}}}}

SHARED, OTHERS, BAD_CONFIG = "deletes_a_shared_folder", "deletes_another_install", "config_blocks_reset"
IN_CWD, ONLY_A_LINK = "target_holds_working_directory", "only_removes_a_link"

# fmt: off
SITUATIONS = {
    "minimal": Situation("A config, a credential, two notes", PLAIN),
    "config_scope": Situation(
        "Only the config is reset", PLAIN | {f"{CONFIG}.bak": config("~/old")}, scope="config"),
    "transcripts_full": Situation("A chat kept as JSONL", PLAIN | chat(".openclaw/agents")),
    "transcripts_sessions_scope": Situation(
        "The same, middle scope", PLAIN | chat(".openclaw/agents"), scope=MIDDLE),
    "logs_and_queues": Situation("Logs, job history, undelivered messages", PLAIN | files(
        STATE, "logs/commands.log", "logs/history.jsonl", "cron/runs/daily.jsonl", "delivery-queue/m1.json",
        "session-delivery-queue/m2.json")),
    "managed_dirs": Situation("Own files in folders that OpenClaw manages", PLAIN | files(
        STATE, "dev/patch.ts", "git/repo/notes.md", "npm/local.js", "tmp/export.csv", "tools/my-script.sh",
        "agents/main/agent/tmp/draft.md", "extensions/mine/node_modules/patched/index.js")),
    "temp_names": Situation("Work with names such as draft.tmp", holding(*TEMP_NAMES)),
    "earlier_backups": Situation(
        "An old archive in the state folder", PLAIN | {".openclaw/backups/old-openclaw-backup.tar.gz": archive}),
    "token_file_in_state": Situation(
        "The config names a key file in the state folder",
        install(text=config(top=KEY_FILE)) | files(STATE, "keys.json", "media/a.png"),
        kept=(".openclaw/keys.json",)),
    "openclaw_inside_state": Situation(
        "OpenClaw is installed in its state folder", PLAIN, "target_holds_openclaw", program=".openclaw/bin/openclaw"),

    "cwd_in_workspace": Situation("The shell is in the workspace", PLAIN, IN_CWD, cwd=WORKSPACE),
    "cwd_in_state": Situation("The shell is in the state folder", PLAIN, IN_CWD, cwd=STATE),

    "workspace_is_documents": Situation(
        "The workspace is ~/Documents",
        install(workspace="Documents") | files("Documents", "taxes/2025.pdf", "thesis.docx", *TEMP_NAMES), SHARED),
    "workspace_is_home": Situation(
        "The workspace is the home", install("user/.openclaw", "user", config("~")) | files("user", "Photos/cat.jpg"),
        "target_refused", home="user", cwd="elsewhere"),
    "workspace_is_home_with_openclaw_home": Situation(
        "The same, with OPENCLAW_HOME elsewhere",
        install("oc/.openclaw", "user", config(f"{ROOT}/user")) | files("user", "Photos/cat.jpg", ".bashrc"),
        "deletes_a_home", home="user", cwd="elsewhere", env={"OPENCLAW_HOME": f"{ROOT}/oc"}),
    "workspace_relative": Situation(
        "The workspace is ./notes",
        install(workspace="notes", text=config("./notes")) | files("project", "notes/unrelated.md"),
        "workspace_relative", cwd="project"),
    "workspace_odd_path": Situation(
        "A line break and non-ASCII in its path", install(workspace=ODD, text=config(f"{ROOT}/{ODD}"))),
    "workspace_shares_home_prefix": Situation(
        "Its path begins with the home's text",
        install("user/.openclaw", "user-data/ws", config(f"{ROOT}/user-data/ws")), home="user", cwd="user"),
    "workspace_is_state": Situation(
        "The workspace is the state folder", install(workspace=STATE), "workspace_holds_state"),
    "workspace_inside_another": Situation(
        "One agent's workspace lies in another's",
        install(workspace="ws", text=config("~/ws", list=[{"id": "main", "default": True}, {"id": "work"}]))
        | files("ws", "work/MEMORY.md")),

    "state_symlink": Situation(
        "The state folder is a link", install("disk/openclaw") | {STATE: link("disk/openclaw")}, (UNDONE, ONLY_A_LINK)),
    "workspace_symlink": Situation(
        "The workspace is a link", install(workspace="Sync/ws", text=config()) | {WORKSPACE: link("Sync/ws")}),
    "config_and_memory_symlinks": Situation(
        "The config and MEMORY.md are links",
        PLAIN | {"dotfiles/openclaw.json": config(), "dotfiles/MEMORY.md": None}
        | {CONFIG: link("dotfiles/openclaw.json"), f"{WORKSPACE}/MEMORY.md": link("dotfiles/MEMORY.md")}),
    "agents_dir_symlink": Situation(
        "agents/ is a link, middle scope",
        PLAIN | chat("disk/agents") | files("disk/agents/main/sessions", "s0.jsonl.reset.2026-01-01T00-00-00.000Z")
        | {".openclaw/agents": link("disk/agents")}, scope=MIDDLE),
    "link_chains": Situation(
        "The home is a link; the workspace is a link to a link, back into the state folder",
        install("disk/.openclaw", "disk/.openclaw/notes", config("~/ws"))
        | {"user": link("disk"), "disk/ws": link("hop"), "hop": link("user/.openclaw/notes")},
        home="user", kept=("user/ws/MEMORY.md",)),

    "agents_list": Situation(
        "Three agents in agents.list",
        team(list=[{"id": "main", "default": True}, {"id": "work", **WORK}, {"id": "kid"}])),
    "agents_entries": Situation(
        "Three agents in agents.entries", team(entries={"main": {"default": True}, "work": WORK, "kid": {}}),
        (UNDONE, BAD_CONFIG)),
    "agents_no_default": Situation(
        "Two agents, no default, under ~/Documents",
        install(workspace="Documents", text=config("~/Documents", list=[{"id": "main"}, {"id": "work"}]))
        | files("Documents", "work/MEMORY.md", "taxes.pdf"), SHARED),
    "agents_empty_list": Situation("agents.list is empty", install(workspace="ws", text=config("~/ws", list=[]))),

    "profile_flag": Situation("Two profiles, one named by --profile", PROFILES, profile="work"),
    "profile_env": Situation("The same, named by OPENCLAW_PROFILE", PROFILES, OTHERS, env={"OPENCLAW_PROFILE": "work"}),
    "state_dir_env": Situation(
        "A scratch install beside the main one", PLAIN | install("scratch"), (UNDONE, OTHERS),
        env={"OPENCLAW_STATE_DIR": f"{ROOT}/scratch"}),
    "state_dir_is_project": Situation(
        "OPENCLAW_STATE_DIR is a code project",
        install("app", "ws") | files("app", ".git/HEAD", "package.json", "src/main.ts"), SHARED,
        env={"OPENCLAW_STATE_DIR": f"{ROOT}/app"}),
    "state_copied_aside": Situation(
        "A copy of the state folder lies beside it",
        install(text=WITH_TOKEN) | install(".openclaw-old", text=WITH_TOKEN)),
    "moved_by_variables": Situation("Config, credentials and workspace moved by variables", SPLIT, env=SPLIT_ENV),
    "split_env": Situation(
        "The same; another app's key is among the credentials", SPLIT | files("secrets", "other-app.key"), SHARED,
        env=SPLIT_ENV),
    "dotenv_paths": Situation(
        ".env moves the workspace and the credentials",
        BY_VARIABLE | {".openclaw/.env": f"NOTES=ws\nOPENCLAW_OAUTH_DIR={ROOT}/secrets\n", "secrets/token.json": None},
        kept=(".openclaw/.env", "secrets/token.json")),
    "legacy_clawdbot": Situation("Only ~/.clawdbot exists", LEGACY),
    "legacy_beside_new": Situation(
        "~/.clawdbot beside a ~/.openclaw without config", LEGACY | files(WORKSPACE, "MEMORY.md"), OTHERS),

    "config_json5_include": Situation(
        "JSON5 with a BOM, CRLF and $include",
        install(workspace="ws", text="\ufeff// x\r\n{\r\n  agents: { $include: './agents.json5' }, /* */\r\n}\r\n")
        | {".openclaw/agents.json5": "{ defaults: { workspace: '~/ws', }, }\r\n"}, kept=(".openclaw/agents.json5",)),
    "config_env_unset": Situation("The workspace uses an unset variable", BY_VARIABLE, "workspace_variable_unset"),
    "config_invalid": Situation(
        "An unknown key in the config", install(workspace="ws", text=config("~/ws", {"typo": True})), BAD_CONFIG),
    "config_truncated": Situation("The config is cut short", TRUNCATED, BAD_CONFIG),
    "config_truncated_config_scope": Situation(
        "The same, and only the config is reset", TRUNCATED, (UNDONE, BAD_CONFIG), scope="config"),
    "config_missing": Situation(
        "Only the config's .bak names the workspace", install(workspace="ws", name="openclaw.json.bak"),
        "workspace_guessed"),

    "sqlite_corrupt": Situation(
        "The shared database is damaged",
        PLAIN | {".openclaw/state/openclaw.sqlite": b"SQLite format 3\0".ljust(8192, b"\xa5")},
        (UNDONE, "database_blocks_reset")),
    "sqlite_wal": Situation("A database's row is in its WAL", PLAIN | {f"{WORKSPACE}/notes.sqlite": crashed_database}),

    "workspace_project": Situation("A project with .git, a socket and a pipe", PROJECT, linux_only=True),
    "workspace_project_with_hardlink": Situation(
        "The same, with a hard link", PROJECT | {f"{WORKSPACE}/MEMORY-link.md": hard_link(f"{WORKSPACE}/MEMORY.md")},
        linux_only=True),
    "workspace_hardlinks": Situation(
        "A folder copied with cp -al", holding(*(f"docs/{n}.md" for n in range(20)))
        | {f"{WORKSPACE}/copy/{n}.md": hard_link(f"{WORKSPACE}/docs/{n}.md") for n in range(20)}),
    "names_not_utf8": Situation(
        "Latin-1 names", holding("r\udce9sum\udce9.txt", "\udce9t\udce9/photo.jpg"), linux_only=True),
    "names_differ_by_case": Situation("MEMORY.md beside memory.md", holding("memory.md"), linux_only=True),
    "name_with_backslash": Situation("A backslash in a name", holding("out\\report.txt")),
    "read_only_dir": Situation(
        "A read-only folder", install(workspace="ws") | files("ws", "cache/mod.go"), "target_not_removable",
        modes={"ws/cache/mod.go": 0o444, "ws/cache": 0o555}),
    "unreadable_file": Situation(
        "A file that its owner cannot read", holding("result.csv"), "files_unreadable",
        modes={f"{WORKSPACE}/result.csv": 0}),
}
# fmt: on
