"""The page and MLflow's interface, in Chromium."""

import contextlib
import re
import shutil
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

import ncray
from ncray.core.locations import Locations
from ncray.report.writing import write_report
from tests.support import helpers, made_up
from tests.support.commands import started, wait_for
from tests.support.helpers import small

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium"),
    pytest.mark.xdist_group(
        "quickstart"
    ),  # not beside the other `ncray ui`, which would choose the same port
]
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("browser")
    folder = helpers.fill(out, small(name="digits", methods=["vanilla", "etf_debias"], seeds=[0, 1]))
    write_report(folder.plan(), folder, ncray.load(out), Locations.choose())
    return folder


@pytest.fixture
def page():
    """It can resolve no name, and a page's requests beyond loopback are refused."""
    switches = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=switches)
        page = browser.new_page(viewport={"width": 1500, "height": 800})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()


def test_the_page_shows_everything_and_loads_nothing(sweep, page, tmp_path):
    alone, asked = shutil.copy(sweep.path / "report" / "index.html", tmp_path), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"file://{alone}")
    assert [url for url in asked if not url.startswith("data:")] == [f"file://{alone}"]
    shown = page.evaluate("[...document.images].filter(image => image.naturalWidth > 500).length")
    assert shown == len(list(sweep.path.glob("report/figures/*.png"))) == 7
    best = ncray.load(sweep.path).summary.query("metric == 'test/acc_unbiased'")["mean"].max()
    expect(page.locator("#headline td b")).to_have_text(f"{100 * best:.1f}")
    assert_never_scrolls_sideways(page)
    expect(page.get_by_role("row", name="train.lr")).to_contain_text("0.001")


@pytest.mark.parametrize("make", [made_up.poster, made_up.twenty_methods])
def test_the_first_screen_has_the_headline_and_the_page_never_scrolls_sideways(make, page, tmp_path, command):
    command("report", make(tmp_path).path, "--tables-only")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"file://{tmp_path}/report/index.html")
    for part in ("#headline table", "#attention", "#finding ul >> nth=-1"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    costs = page.get_by_role("columnheader", name="parameters").first
    expect(costs).to_be_hidden()
    page.get_by_role("link", name="Costs").click()
    expect(costs).to_be_in_viewport()
    assert_never_scrolls_sideways(page)


def assert_never_scrolls_sideways(page):
    page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_printed_link_shows_the_mean_nc1_curves_with_no_click(sweep, page):
    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(link.split("#")[0] + "health", timeout=5):
            return True

    def curves():
        drawn = plots.evaluate_all("plots => plots.map(plot => plot.data.map(line => [line.name, line.y]))")
        lines = {name.split()[0]: values for name, values in drawn[0]} if drawn else {}
        return lines if [len(values) for values in lines.values()] == [3, 3] else None

    plots = page.locator(".js-plotly-plot")
    page.set_viewport_size({"width": 1280, "height": 720})
    with started("ui", sweep.path) as ui:
        link = re.search(r"http://127\.0\.0\.1:\S+", ui.stdout.readline())[0]
        wait_for(answers)
        page.goto(link)
        wait_for(plots.count, seconds=120)
        shown = wait_for(curves, seconds=120)
        expect(page.get_by_role("heading", name="test/nc1", exact=True)).to_be_in_viewport()
        expect(plots.first).to_be_in_viewport(ratio=0.5)

    means = ncray.load(sweep.path).history.groupby(["method", "epoch"])["test/nc1"].mean()
    assert shown == {method: pytest.approx(means[method].tolist()) for method in ("vanilla", "etf_debias")}
