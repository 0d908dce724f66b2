"""The HTML report, in headless Chromium."""

import shutil

import made_up
import pytest
from test_reports import HOSTILE

from stanch.analysis.charts import charts_of
from stanch.analysis.verdict import diagnose
from stanch.reports import html

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 375)])
def test_a_day_long_recording(tmp_path, scheme, width):
    recording = made_up.leak(seconds=86400, count=3000, name=HOSTILE, type_name=HOSTILE)
    diagnosis = diagnose(recording)
    path = tmp_path / "report.html"
    path.write_text(html.page(diagnosis, charts_of(recording, diagnosis), ()), encoding="utf-8")
    assert path.stat().st_size < 2e6
    requests, errors = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page(
            color_scheme=scheme, viewport={"width": width, "height": 900}
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", errors.append)
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        assert "</script><b>[red]" in page.inner_text(".holder")
        assert page.locator("b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        chart = page.locator(".u-over").first
        before, box = chart.screenshot(), chart.bounding_box()
        page.mouse.move(box["x"] + 20, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + 90, box["y"] + 20, steps=3)
        page.mouse.up()
        page.mouse.move(0, 0)
        assert chart.screenshot() != before
    assert (requests, errors) == ([path.as_uri()], [])
