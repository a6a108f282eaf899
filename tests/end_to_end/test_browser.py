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
from tests.support import helpers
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
    assert shown == len(list(sweep.path.glob("report/figures/*.png"))) == 5
    best = ncray.load(sweep.path).summary.query("metric == 'test/acc_unbiased'")["mean"].max()
    expect(page.locator("td b").first).to_contain_text(f"{100 * best:.1f} ±")
    expect(page.get_by_role("row", name="train.lr")).to_contain_text("0.001")


def test_two_methods_nc1_curves_side_by_side_in_mlflow(sweep, page):
    """The steps of docs/mlflow.md."""

    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/health", timeout=5):
            return True

    def curves():
        plots = page.locator(".js-plotly-plot")
        drawn = plots.evaluate_all("plots => plots.map(plot => plot.data.map(line => [line.name, line.y]))")
        lines = {name.split()[0]: values for name, values in drawn[0]} if len(drawn) == 1 else {}
        return lines if [len(values) for values in lines.values()] == [3, 3] else None

    with started("ui", sweep.path) as ui:
        address = re.search(r"http://127\.0\.0\.1:\d+", ui.stdout.readline())[0]
        wait_for(answers)
        page.goto(address)
        page.get_by_text("Model training", exact=True).click()
        page.get_by_role("link", name="digits").first.click()
        search = page.get_by_placeholder("metrics.rmse")
        expect(page.get_by_text("7 matching runs")).to_be_visible(timeout=PATIENCE_MS)
        search.fill("tags.ncray.kind = 'mean' and params.bias_ratio = '0.05'")
        search.press("Enter")
        expect(page.get_by_text("2 matching runs")).to_be_visible(timeout=PATIENCE_MS)
        page.locator("label:has(input[value=CHART])").click()
        page.get_by_placeholder("Search metric charts").fill("^train/nc1$")
        page.get_by_role("heading", name="train/nc1", exact=True).wait_for()
        shown = wait_for(curves, seconds=120)

    means = ncray.load(sweep.path).history.groupby(["method", "epoch"])["train/nc1"].mean()
    assert shown == {method: pytest.approx(means[method].tolist()) for method in ("vanilla", "etf_debias")}
