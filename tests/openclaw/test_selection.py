"""Two ways in which the environment moves an install that are easy to miss."""

from runbook_lib.openclaw.install import locate


def test_a_profile_wins_over_variables_that_only_spell_out_the_default_one(tmp_path):
    inherited = {"OPENCLAW_STATE_DIR": "~/.openclaw", "OPENCLAW_CONFIG_PATH": f"{tmp_path}/.openclaw/openclaw.json"}
    install = locate({"HOME": str(tmp_path), **inherited}, "work")
    assert install.config.path == install.state / "openclaw.json" == tmp_path / ".openclaw-work/openclaw.json"


def test_a_profile_does_not_win_over_a_state_folder_that_was_chosen(tmp_path):
    assert locate({"HOME": str(tmp_path), "OPENCLAW_STATE_DIR": "~/mine"}, "work").state == tmp_path / "mine"


def test_the_default_state_folders_dotenv_can_move_the_state_folder(tmp_path):
    (tmp_path / ".openclaw").mkdir()
    (tmp_path / ".openclaw/.env").write_text(f"OPENCLAW_STATE_DIR={tmp_path}/moved\n")
    assert locate({"HOME": str(tmp_path)}).config.path == tmp_path / "moved/openclaw.json"
