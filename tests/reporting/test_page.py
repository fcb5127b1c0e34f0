"""report.html, in a real browser."""

import os
import shutil
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_says

from kunbatch.commands.demo import write_market

pytestmark = pytest.mark.slow

TAG, SCRIPT = "<b>bold</b> &amp;", "</script><img src=x onerror=alert(1)>"
FACTORS = {TAG: "volume", SCRIPT: "-volume + 1e6 * signed", "__proto__": "close * (1 < 2)", "blank": "close * missing"}
FACTORS |= {"a&b=#c +%20": "signed"}
LABELS = {"<i>far</i>": "lead(signed, 5)", "near": "lead(signed, 1)"}
FORWARD = {"forward_{d}": {"formula": "lead(close, d + 1) / lead(close, 1) - 1", "for": {"d": [1, 5]}}}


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
    page.set_default_timeout(60_000)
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
    assert {request.partition("#")[0] for request in requests if not request.startswith(("data:", "blob:"))} == {
        address
    }


def shown(page):
    return page.locator(".for-label:visible tbody tr:visible td:first-child").all_text_contents()


def card_of(page, factor):
    return page.locator("article").filter(has=page.locator("h3").get_by_role("link", name=factor, exact=True))


def follow(page, factor, within=".for-label:visible"):
    """Click a factor's link, and return its card once that is drawn."""
    page.locator(within).get_by_role("link", name=factor, exact=True).click()
    return assert_reading(page, factor)


def assert_reading(page, factor):
    """Wait until the factor's name shows clear of the bar, with plots of the chosen label. Return its card."""
    card = card_of(page, factor)
    is_ready = """card => {
      const name = card.querySelector("h3").getBoundingClientRect(), bar = document.querySelector("nav");
      const isLast = scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
      const below = name.top - bar.getBoundingClientRect().bottom;
      return below >= 0 && (below < 60 || isLast) && card.dataset.drawn?.startsWith(document.all.label.selectedIndex);
    }"""
    page.wait_for_function(is_ready, arg=card.element_handle(), timeout=30_000)
    assert address_of(page)["factor"] == factor
    return card


def address_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


@pytest.fixture
def alpha158(project):
    write_market(project.folder / "bars", 12, 120)
    project.config(include=["alpha158"], labels=FORWARD, gaps="missing").run(engine="cpu")
    return project


def plotted(locator, axis="y"):
    return locator.evaluate(f"element => element.data.at(-1).{axis}")


def test_plots_and_names(project, visit, market):
    sectors = pa.array([sector and f"<u>{sector}</u>" for sector in market["sector"].to_pylist()])
    project.bars(market.drop_columns("sector").append_column("sector", sectors))
    project.config(factors=FACTORS, labels=LABELS).run()
    page, report, daily = visit("--by", "sector", "--trade", "near", "--cost-bps", 900)
    page.select_option("#label", label="<i>far</i>")
    page.get_by_role("button", name="t", exact=True).click()
    assert shown(page) == [score["factor"] for score in report["scores"][:5]]

    for label in LABELS:
        page.select_option("#label", label=label)
        for factor in FACTORS:
            card, scores = follow(page, factor), {e["label"]: e for e in report["scores"] if e["factor"] == factor}
            own = [e for e in daily.to_pylist() if (e["factor"], e["label"], e["group"]) == (factor, label, None)]
            total = np.cumsum([score["rank_ic"] or 0 for score in own])
            assert plotted(card.locator(".cumulative")) == pytest.approx(total, abs=1e-4)
            assert plotted(card.locator(".quantiles")) == scores[label]["quantiles"]
            assert plotted(card.locator(".decay")) == [scores[name]["rank_ic"] for name in ("near", "<i>far</i>")]
            assert card.locator("figcaption span").all_text_contents() == ["near", label, label, label]
            traded = [e for e in daily.to_pylist() if (e["factor"], e["label"], e["group"]) == (factor, "near", None)]
            net = np.cumsum([row["net"] or 0 for row in traded])
            assert plotted(card.locator(".returns")) == pytest.approx(net, abs=1e-6)

    card = follow(page, TAG)
    assert (card.locator(".cumulative .scatterlayer .js-line").count(), card.locator(".quantiles .point").count()) == (
        2,
        5,
    )
    assert card.locator(".decay .xtick").all_text_contents() == ["near", "<i>far</i>"]
    assert card.locator(".by-group .xtick").first.text_content() == "<u>a</u>"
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


def test_sorting_and_filtering(alpha158, visit):
    page, report, _ = visit()
    scores = {score["factor"]: score for score in report["scores"] if score["label"] == "forward_1"}
    assert shown(page) == list(scores) and len(scores) == 158
    assert page.locator("article[data-drawn]").count() < 10

    for descending in (True, False):
        page.get_by_role("button", name="spread").click()
        sizes = [abs(scores[name]["spread"]) for name in shown(page)]
        assert sizes == sorted(sizes, reverse=descending)
        assert page.locator("article h3").first.text_content().split()[0] == shown(page)[0]
    assert len(plotted(follow(page, shown(page)[-1]).locator(".quantiles"))) == 5

    page.get_by_role("button", name="factor").click()
    page.fill("#filter", "rsqr")
    assert shown(page) == [f"RSQR{n}" for n in (5, 10, 20, 30, 60)]
    assert page.locator("article:visible").count() == len(plotted(page.locator("#map"), "z")) == 5
    assert page.get_by_role("status").text_content() == "5 of 158 factors"

    height = page.locator("#map .main-svg").first.bounding_box()["height"]
    page.set_viewport_size({"width": 900, "height": 700})
    page.wait_for_function("() => document.querySelector('#map .main-svg').clientWidth == document.all.map.clientWidth")
    assert page.locator("#map .main-svg").first.bounding_box()["height"] == height > 250

    page.fill("#filter", "nothing like it")
    assert page.get_by_text("No factor's name contains “nothing like it”").is_visible() and shown(page) == []
    page.get_by_role("link", name="Show all factors").click()
    page.locator("#map").wait_for()
    assert len(shown(page)) == len(plotted(page.locator("#map"), "z")) == 158


def test_a_link_a_reload_and_back(alpha158, visit, reports):
    page, _, _ = visit()
    page.select_option("#label", "forward_5")
    page.fill("#filter", "k")
    for _ in range(2):
        page.get_by_role("button", name="spread").click()
    follow(page, "KSFT")
    link, order = page.evaluate("location.href"), shown(page)
    view = {"label": "forward_5", "factor": "KSFT", "filter": "k", "sort": "spread", "order": "ascending"}
    assert address_of(page) == view

    page.reload()
    assert_reading(page, "KSFT")
    assert (page.input_value("#label"), page.input_value("#filter"), shown(page)) == ("forward_5", "k", order)

    page.select_option("#label", "forward_1")
    follow(page, "RANK5")
    for label in ("forward_1", "forward_5"):
        page.go_back()
        assert_reading(page, "KSFT")
        assert page.input_value("#label") == label
    page.go_forward()
    page.go_forward()
    assert_reading(page, "RANK5")

    # The address follows a reader who scrolls to another factor.
    other = shown(page)[12]
    card_of(page, other).evaluate("card => scrollBy(0, card.getBoundingClientRect().top - 60)")
    page.wait_for_url(f"**factor={other}&**")
    page.reload()
    assert_reading(page, other)

    # In a report of other factors and other days, KSFT has another rank.
    reports.saved("--factor", "K*", "--factor", "MA*", "--start", "2015-03-02")
    page.goto("about:blank")
    page.goto(link)
    assert_reading(page, "KSFT")
    page.goto(link.replace("KSFT", "gone").replace("forward_5", "forward_9"))
    assert_says(page.get_by_role("status").text_content(), "no label “forward_9”", "no factor “gone”")


@pytest.mark.parametrize(
    "size", [{"width": 1400, "height": 1000}, {"width": 375, "height": 700}], ids=["wide", "phone"]
)
def test_a_change_of_label_keeps_the_factor_that_is_being_read(alpha158, visit, size):
    page, report, _ = visit()
    page.set_viewport_size(size)
    before = shown(page)
    factor = before[40]
    card = follow(page, factor)
    page.mouse.wheel(0, 100)
    page.wait_for_function("card => card.getBoundingClientRect().top < 0", arg=card.element_handle())
    position = card.bounding_box()["y"]

    page.select_option("#label", "forward_5")
    assert shown(page).index(factor) != 40
    assert card.bounding_box()["y"] == pytest.approx(position, abs=1)
    assert address_of(page) == {"label": "forward_5", "factor": factor}
    (score,) = (score for score in report["scores"] if (score["factor"], score["label"]) == (factor, "forward_5"))
    assert plotted(card.locator(".quantiles")) == score["quantiles"]
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]


def test_the_most_alike(alpha158, visit, reports):
    page, _, _ = visit()
    pairs = pq.read_table(reports.folder / "correlations.parquet").to_pylist()
    alike = {({p["a"], p["b"]} - {"MA20"}).pop(): p["correlation"] for p in pairs if "MA20" in (p["a"], p["b"])}
    near = sorted((name for name in alike if abs(alike[name]) >= 0.795), key=lambda name: -abs(alike[name]))
    assert len(near) > 5

    page.fill("#filter", "MA20")
    assert {"MA20", *near} <= set(page.locator("#map .ytick").all_text_contents())
    card = follow(page, "MA20")
    assert card.locator(".alike span").all_text_contents() == [f"{name} {alike[name]:.2f}" for name in near]
    follow(page, near[0], within="article.current .alike")
    assert page.input_value("#filter") == ""
    page.go_back()
    assert_reading(page, "MA20")
    assert page.input_value("#filter") == "MA20"
    assert card_of(page, "WVMA20").locator(".alike span").count() == 5


def test_bars_by_year(project, visit):
    write_market(project.folder / "bars", 12, 261 + 87)
    project.config(factors={"level": "volume"}, labels={"y": "lead(close, 1) / close + volume / 1e9"}).run()
    page, report, _ = visit("--by", "year")
    bars = follow(page, "level").locator(".by-group")
    assert bars.locator(".xtick").all_text_contents() == ["2015", "2016 (4 mo)"]
    assert plotted(bars, "marker.pattern.shape") == ["", "/"]
    errors = [2 * abs(year["rank_ic"] / year["rank_ic_t"]) for year in report["groups"]]
    assert plotted(bars, "error_y.array") == pytest.approx(errors)
    assert bars.locator(".annotation").count() == sum(year["significant"] for year in report["groups"]) > 0
