"""report.html, in a real browser."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

from kunbatch.commands.demo import write_market

pytestmark = pytest.mark.slow

TAG, SCRIPT = "<b>bold</b> &amp;", "</script><img src=x onerror=alert(1)>"
FACTORS = {TAG: "volume", SCRIPT: "-volume + 1e6 * signed", "__proto__": "close * (1 < 2)", "blank": "close * missing"}
LABELS = {"<i>far</i>": "lead(signed, 5)", "near": "lead(signed, 1)"}


@pytest.fixture(scope="module")
def browser():
    if not (program := os.environ.get("KUNBATCH_TEST_BROWSER") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or a browser named in KUNBATCH_TEST_BROWSER")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, reports):
    """Whatever a test does there, the page may ask for nothing and complain of nothing."""
    page, complaints, requests = browser.new_page(viewport={"width": 1400, "height": 1000}), [], []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    address = (reports.folder / "report.html").as_uri()

    def visit(*options):
        report, daily = reports.saved(*options)
        page.goto(address)
        return page, report, daily

    yield visit
    page.close()
    assert complaints == []
    assert [request for request in requests if not request.startswith(("data:", "blob:"))] == [address]


def shown(page):
    return page.locator(".for-label:visible tbody tr:visible td:first-child").all_text_contents()


def card_of(page, factor):
    card = page.locator(page.get_by_role("link", name=factor, exact=True).get_attribute("href"))
    card.scroll_into_view_if_needed()
    card.locator(".decay .main-svg").first.wait_for()
    return card


def plotted(locator, axis="y"):
    return locator.evaluate(f"element => element.data.at(-1).{axis}")


def test_plots_and_names(project, visit, market):
    sectors = pa.array([sector and f"<u>{sector}</u>" for sector in market["sector"].to_pylist()])
    project.bars(market.drop_columns("sector").append_column("sector", sectors))
    project.config(factors=FACTORS, labels=LABELS).run()
    page, report, daily = visit("--by", "sector")
    assert shown(page) == [score["factor"] for score in report["scores"][:4]]

    for label in LABELS:
        page.select_option("#label", label=label)
        for factor in FACTORS:
            card, scores = card_of(page, factor), {e["label"]: e for e in report["scores"] if e["factor"] == factor}
            page.wait_for_function(
                "card => card.dataset.drawn == document.all.label.selectedIndex", arg=card.element_handle()
            )
            own = [e for e in daily.to_pylist() if (e["factor"], e["label"], e["group"]) == (factor, label, None)]
            total = np.cumsum([score["rank_ic"] or 0 for score in own])
            assert plotted(card.locator(".cumulative")) == pytest.approx(total, abs=1e-4)
            assert plotted(card.locator(".quantiles")) == scores[label]["quantiles"]
            assert plotted(card.locator(".decay")) == [scores[name]["rank_ic"] for name in ("near", "<i>far</i>")]
            assert card.locator("h3").text_content().startswith(f"{factor} ")

    card = card_of(page, TAG)
    assert (card.locator(".scatterlayer .js-line").count(), card.locator(".quantiles .point").count()) == (2, 5)
    assert card.locator(".decay .xtick").all_text_contents() == ["near", "<i>far</i>"]
    assert card.locator(".plots > .groups .xtick").first.text_content() == "<u>a</u>"
    assert TAG in page.locator("#map .ytick").all_text_contents()
    assert page.locator("b, i, u, img").count() == 0


def test_the_map_of_correlations(project, visit, market):
    project.bars(market)
    factors = {
        "a": "volume",
        "apart": "signed",
        "minus_a": "-volume",
        "flat": "1",
        "half": "signed > 0 ? volume : missing",
    }
    project.config(factors=factors, labels=LABELS).run()
    page, _, _ = visit()
    page.locator("#map image").wait_for()
    names = page.locator("#map .ytick text").all_text_contents()
    with_a = dict(zip(names, plotted(page.locator("#map"), "z")[names.index("a")], strict=True))
    assert with_a == {
        "a": 1,
        "minus_a": -1,
        "flat": None,
        "half": pytest.approx(1, abs=0.06),
        "apart": pytest.approx(0, abs=0.1),
    }
    assert {*names[:3]} == {"a", "minus_a", "half"}


def test_sorting_and_filtering_158_factors(project, visit):
    write_market(project.folder / "bars", 12, 120)
    project.config(include=["alpha158"], labels={"y": "lead(close, 1) / close"}).run(engine="cpu")
    page, report, _ = visit()
    scores = {score["factor"]: score for score in report["scores"]}
    assert shown(page) == list(scores) and len(scores) == 158
    assert page.locator("article[data-drawn]").count() < 10

    for descending in (True, False):
        page.get_by_role("button", name="spread").click()
        sizes = [abs(scores[name]["spread"]) for name in shown(page)]
        assert sizes == sorted(sizes, reverse=descending)
        assert page.locator("article h3").first.text_content().split()[0] == shown(page)[0]
    assert len(plotted(card_of(page, shown(page)[-1]).locator(".quantiles"))) == 5

    page.get_by_role("button", name="factor").click()
    page.fill("#filter", "rsqr")
    assert shown(page) == [f"RSQR{n}" for n in (5, 10, 20, 30, 60)]
    assert page.locator("article:visible").count() == len(plotted(page.locator("#map"), "z")) == 5
