"""The HTML report, in headless Chromium."""

import shutil
from dataclasses import replace
from typing import get_args

import made_up
import made_up_pages
import pytest
from test_reports import HOSTILE

from stanch.analysis.charts import charts_of
from stanch.analysis.trials.experiments import diagnose
from stanch.model.diagnosis import Verdict
from stanch.reports import html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
CUT_OFF = """[document.documentElement, ...document.querySelectorAll("section, table, td, pre, dd, .legend, .bar, .plot")]
    .filter((e) => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth)
    .map((e) => e.outerHTML.slice(0, 80))"""
COLOURED_PIXELS = """(canvas) => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", { willReadFrequently: true });
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, index) => index % 4 === 0 && data[index + 3] && Math.abs(red - data[index + 2]) > 50).length;
}"""


@pytest.fixture(scope="module")
def tab():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_context(has_touch=True, permissions=["clipboard-read", "clipboard-write"]).new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Open a recording's page. Afterwards, it must have asked for nothing else and raised no error."""
    path, requests, errors = tmp_path / "report.html", set(), []
    listeners = {"request": lambda r: requests.add(r.url), "console": lambda m: errors.append(m.text)}
    listeners["pageerror"] = lambda error: errors.append(error.stack)
    for event, listener in listeners.items():
        tab.on(event, listener)

    def show(recording, size=LAPTOP, diagnosis=None):
        diagnosis = diagnosis or diagnose(recording)
        path.write_text(html.page(diagnosis, charts_of(recording, diagnosis), recording.run.trials), encoding="utf-8")
        tab.set_viewport_size(size)
        tab.emulate_media(color_scheme="dark" if size is PHONE else "light")
        tab.goto(path.as_uri())
        return tab

    show.path = path
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (requests, errors) == ({path.as_uri()}, [])


def fit(page, size):
    """Resize the page, and see that the first chart follows and that nothing is cut off."""
    page.set_viewport_size(size)
    width = page.locator(".plot:visible").first.evaluate("(frame) => frame.clientWidth")
    expect(page.locator(".uplot:visible").first).to_have_css("width", f"{width}px")
    assert page.evaluate(CUT_OFF) == []


def view(page):
    low, high = map(float, page.locator(".plot").first.get_attribute("data-view").split())
    return low, high


@pytest.mark.parametrize("verdict", get_args(Verdict))
def test_each_verdict_on_a_phone_and_a_laptop(show, verdict):
    page = show(made_up_pages.VERDICTS[verdict](), PHONE)
    assert page.inner_text(".headline .verdict") == verdict.upper()
    assert page.locator("canvas").first.evaluate(COLOURED_PIXELS) > 200
    fit(page, PHONE)
    fit(page, LAPTOP)


def test_a_day_long_recording_with_hostile_names(show):
    page = show(made_up.leak(seconds=86400, count=3000, name=HOSTILE, type_name=HOSTILE), PHONE)
    assert show.path.stat().st_size < 300_000
    for part in (".finding .holder", ".legend", ".icicle"):
        assert "</script><b>[red]`x`" in page.locator(part).first.text_content()
    assert page.locator("b").count() == 0
    fit(page, PHONE)
    fit(page, LAPTOP)
    page.locator(".plot").first.press("End")
    expect(page.locator(".place").first).to_contain_text(" h ")


def test_the_keeping_line_comes_first_and_code_in_a_note_is_code(show):
    recording = made_up_pages.leak()
    diagnosis = diagnose(recording)
    finding = replace(diagnosis.findings[0], notes=("Use `with zone():`, not <b>.",))
    page = show(recording, diagnosis=replace(diagnosis, findings=(finding,)))
    assert page.locator(".finding dt, .finding dd").all_inner_texts()[:2] == ["Kept at", made_up_pages.KEPT_AT]
    note = page.locator(".finding dd").last
    assert (note.inner_text(), note.locator("code").inner_text()) == ("Use with zone():, not <b>.", "with zone():")


def test_a_kill_shows_its_peak_its_limit_and_its_end(show):
    page = show(made_up_pages.killed())
    assert "peak 1.0 GB. killed: out of memory" in page.locator(".plot").first.get_attribute("aria-label")
    assert {"limit", "stanch at work"} <= set(page.locator(".legend").first.locator("> *").all_inner_texts())
    assert "join_all() → wide" in page.inner_text(".owner")


def test_a_device(show):
    page = show(made_up_pages.run(device=lambda t: 1e9 + 5e7 * t), PHONE)
    assert "serve.cache" in page.locator("figure", has_text="Device memory").locator(".legend").inner_text()
    assert page.inner_text(".holders [aria-pressed=true]") == "growth on devices"
    assert page.locator(".holders .parts tr").first.locator(".figure").all_inner_texts() == ["1.94 GB", "+820 MB"]
    fit(page, PHONE)
    fit(page, LAPTOP)


def test_a_chart_by_mouse_and_keyboard(show):
    page = show(made_up_pages.leak())
    whole, plot = view(page), page.locator(".plot").first
    plot.press("Home")
    plot.press("ArrowRight")
    assert (
        page.locator(".spoken").first.text_content().startswith(("0.51 s, resident 102 MB", "0.52 s, resident 102 MB"))
    )
    plot.press("+")
    assert view(page)[1] - view(page)[0] == pytest.approx((whole[1] - whole[0]) / 2)
    plot.press("0")
    assert view(page) == whole
    box = page.locator(".u-over").first.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 100 + box["width"] / 4, box["y"] + 20, steps=3)
    page.mouse.up()
    assert view(page)[1] - view(page)[0] == pytest.approx((whole[1] - whole[0]) / 4, rel=0.02)
    page.locator(".u-over").first.dblclick()
    assert view(page) == whole


def test_a_chart_by_touch(show):
    page = show(made_up_pages.leak(), PHONE)
    page.locator(".u-over").first.scroll_into_view_if_needed()
    whole, box = view(page), page.locator(".u-over").first.bounding_box()
    session = page.context.new_cdp_session(page)

    def touch(kind, *shares):
        points = [{"x": box["x"] + share * box["width"], "y": box["y"] + 50, "id": n} for n, share in enumerate(shares)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    touch("touchStart", 0.4, 0.6)
    touch("touchMove", 0.3, 0.7)
    touch("touchMove", 0.1, 0.9)
    touch("touchEnd")
    page.evaluate("new Promise(requestAnimationFrame)")
    span = whole[1] - whole[0]
    assert view(page) == pytest.approx((whole[0] + 0.375 * span, whole[0] + 0.625 * span), rel=0.03)


def test_a_hidden_curve_looks_hidden_and_the_others_stack_without_it(show):
    page = show(made_up_pages.leak())
    canvas, key = page.locator("canvas").first, page.locator(".legend button", has_text="serve.model").first
    before = canvas.evaluate(COLOURED_PIXELS)
    key.click()
    expect(key).to_have_css("text-decoration-line", "line-through")
    assert canvas.evaluate(COLOURED_PIXELS) < 0.8 * before
    key.click()
    assert canvas.evaluate(COLOURED_PIXELS) == pytest.approx(before, rel=0.02)


def test_a_chart_that_was_closed_during_a_rotation_takes_the_new_width(show):
    page = show(made_up_pages.leak(), {"width": 844, "height": 390})
    page.click(".process summary")
    page.set_viewport_size(PHONE)
    page.click(".process summary")
    fit(page, PHONE)


def test_the_holders_and_the_stacks_zoom(show):
    page = show(made_up_pages.leak())
    holders = page.locator(".holders")
    assert holders.locator(".icicle button", has_text=".model").count() == 0
    holders.get_by_role("button", name="size", exact=True).click()
    whole, model = (holders.locator(".icicle button", has_text=text).bounding_box() for text in ("all ", ".model"))
    assert model["width"] / whole["width"] == pytest.approx(60 / 175.2, rel=0.02)
    holders.locator(".icicle button", has_text=".cache").click()
    row = holders.locator(".parts tr").first
    assert row.locator("code, .figure").all_inner_texts() == [
        "serve.cache",
        made_up_pages.KEPT_AT,
        "75.2 MB",
        "+65.6 MB",
    ]
    holders.locator(".trail button", has_text="serve").press("Enter")
    assert holders.locator(".parts button").all_inner_texts() == [".cache", ".model"]
    page.click(".stacks .icicle button:has-text('raw_decode')")
    assert page.locator(".stacks .trail button").all_inner_texts()[1:] == [
        "handle (serve.py:30)",
        "raw_decode (json/decoder.py:353)",
    ]
    assert page.inner_text(".stacks .figure") == "900 kB"


def test_every_fix_is_charted_and_can_be_copied(show):
    recording = made_up_pages.check(more_fixes=6)
    page = show(recording, PHONE)
    fixes = [trial for trial in recording.run.trials if trial.condition == "remedy"]
    keys = page.locator("#fixes .legend button").all_inner_texts()
    assert all(key.startswith(name) for key, name in zip(keys, ["no fix", *(f.summary for f in fixes)], strict=True))
    page.get_by_role("button", name=f"Copy: {fixes[0].summary}").click()
    assert page.evaluate("navigator.clipboard.readText()") == fixes[0].change
    page.evaluate("document.querySelectorAll('.fixes details').forEach((details) => details.open = true)")
    last = page.locator(".process").last
    last.locator("summary").click()
    expect(last.locator("canvas").first).to_be_visible()
    assert "The workload unchanged" in page.locator(".process", has_text="no fix").first.inner_text()
    fit(page, PHONE)


def test_a_finding_leads_to_its_worker(show):
    page = show(made_up_pages.with_workers(12))
    page.click(".process[open] summary")
    page.get_by_role("link", name="forked worker, pid 13").click()
    expect(page.locator(".process[open]")).to_contain_text("pid 13")
    expect(page.locator(".process[open] summary")).to_be_in_viewport()
    assert page.locator(".process strong").all_inner_texts()[1:3] == ["main process", "forked worker"]


def test_fifty_thousand_holders_open_in_under_a_second(show, tab):
    """It is the page's CPU time that is measured, since the machine may be busy."""
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page = show(made_up_pages.with_holders(50_000))
    page.evaluate("new Promise(requestAnimationFrame)")
    metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
    assert 0 < metrics["TaskDuration"] < 1
    assert show.path.stat().st_size < 3e6
    holders = page.locator(".holders")
    holders.get_by_role("button", name="size", exact=True).click()
    for name in ("libraries", "numpy", "494 more", ".table_100", "93 more", ".entry_100_98"):
        holders.locator(".parts").get_by_text(name, exact=True).click()
    assert holders.locator(".holder").inner_text() == "numpy.table_100.entry_100_98"
