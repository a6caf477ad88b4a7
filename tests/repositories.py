import os
import subprocess
import time


def commit(folder, when=None):
    """Commits everything, and returns the commit's id."""
    date = f"{int(when or time.time())} +0000"
    environ = os.environ | {"GIT_COMMITTER_DATE": date, "GIT_AUTHOR_DATE": date}
    git = ["git", "-c", "user.name=operator", "-c", "user.email=o@localhost"]
    for args in (["init"], ["add", "."], ["commit", "-mx"], ["rev-parse", "HEAD"]):
        done = subprocess.run([*git, *args], cwd=folder, env=environ, check=True, capture_output=True, text=True)
    return done.stdout.strip()
