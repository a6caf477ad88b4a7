"""Both pages in a real browser."""

import pytest
from playwright.sync_api import sync_playwright

from runbook_lib.report.account import TOPICS, save_topic
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.report.review import Review
from tests.receipts import receipts_in, stored

TYPED = '<script>document.title = "ran"</script><img src="http://127.0.0.1:9/x.png"> $1 | `a` ' + "long" * 60
BACKGROUND = "getComputedStyle(document.body).backgroundColor"


@pytest.mark.slow
def test_the_pages_make_no_request_fit_a_phone_and_print_light(chromium, tmp_path):
    store = stored(receipts_in("verified_reset"), tmp_path)
    write_postmortem(store)
    for topic in TOPICS:
        save_topic(store.reports, topic, TYPED)
    (tmp_path / "<img src=x.png>").mkdir()
    (tmp_path / "<img src=x.png>" / "incident.json").write_text("{")
    pages = {write_postmortem(store): TYPED, Review(tmp_path).write(tmp_path)[0]: "<img src=x.png>"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for path, text in pages.items():
            # The page's own policy would block a request before we saw it.
            page = browser.new_page(bypass_csp=True, color_scheme="dark", viewport={"width": 1100, "height": 720})
            requests = []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(path.as_uri(), wait_until="networkidle")
            assert requests == [path.as_uri()]
            assert page.locator("script, img, a, iframe").count() == 0
            assert text in page.inner_text("main")
            answers = page.locator("header dl").bounding_box()
            assert answers["y"] + answers["height"] < 720
            page.set_viewport_size({"width": 360, "height": 720})
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            assert page.evaluate(BACKGROUND) != "rgb(255, 255, 255)"
            page.emulate_media(media="print")
            assert page.evaluate(BACKGROUND) == "rgb(255, 255, 255)"
