"""Drives real JupyterLab in real Chromium."""

import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.report.wording import FRONT

PATIENCE = 300
_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=60_000)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)


class Lab:
    def __init__(self, page, url, token):
        self.page, self._url, self._token = page, url, token

    @property
    def notebook(self):
        """The notebook in front."""
        return self.page.locator("#" + self.page.evaluate("jupyterapp.shell.currentWidget.id"))

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def open(self, path):
        if self.page.url == "about:blank":
            self.page.goto(f"{self._url}/lab/tree/{path}?reset&token={self._token}")
        else:
            self.command("docmanager:open", path=path)
        self.page.wait_for_function(f"window.jupyterapp?.shell.currentWidget?.context?.path === '{path}' && {_IDLE}")

    def run_all(self, path=None):
        if path:
            self.open(path)
        self.command("notebook:run-all-cells")
        self.page.wait_for_function(_IDLE)

    def start(self):
        """As a user does, on the page that the command opens."""
        self.open(FRONT)
        self.page.get_by_role("menuitem", name="Run", exact=True).click()
        self.page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()

    def set(self, path, old, new):
        """Edit a parameter."""
        self.open(path)
        self.page.evaluate(
            """([old, text]) => { for (const { sharedModel: cell } of jupyterapp.shell.currentWidget.model.cells)
                                      if (cell.source.includes(old)) cell.source = cell.source.replace(old, text) }""",
            [old, new],
        )

    def ask_for(self, action):
        """From the form, with its further options unfolded, to the decision."""
        self.notebook.get_by_label("Action").select_option(f"{ACTIONS[action].summary} ({action})")
        self.button("Find the cause").click()
        self.shows("Your decision")

    def shows(self, words):
        expect(self.notebook).to_contain_text(words, use_inner_text=True, timeout=PATIENCE * 1000)

    def button(self, name):
        return self.notebook.get_by_role("button", name=name, exact=True)

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


@contextmanager
def jupyterlab(chromium, arguments, env, cwd, *, width=1300, height=2600):
    """Run `runbook ARGUMENTS`, a command that serves JupyterLab, and yield a browser on it.

    The window is tall, because Lab draws only the cells that are in view.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, token = f"http://127.0.0.1:{port}", secrets.token_hex(16)
    options = ["--no-browser", f"--port={port}", "--ServerApp.port_retries=0", "--LabApp.expose_app_in_browser=True"]
    command = [sys.executable, "-m", "runbook_lib", *arguments, *options]
    with subprocess.Popen(command, env={**env, "JUPYTER_TOKEN": token}, cwd=cwd, stdin=subprocess.DEVNULL) as server:

        def answers():
            assert server.poll() is None, "The command ended before JupyterLab was up"
            try:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return direct.open(f"{url}/api/status?token={token}").status == 200
            except OSError:
                return False

        try:
            wait_until(answers, "JupyterLab")
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=os.fspath(chromium), args=_FLAGS)
                page = browser.new_page(viewport={"width": width, "height": height})
                page.set_default_timeout(PATIENCE * 1000)
                yield Lab(page, url, token)
                browser.close()
        finally:
            server.terminate()
