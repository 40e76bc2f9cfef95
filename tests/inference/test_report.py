"""The report's page, as a parser and as a real browser read it."""

import html
import os
import re
import shutil
import warnings
from html.parser import HTMLParser
from pathlib import Path

import pytest
from scipy.stats import binomtest
from support import PLAIN, TINY, write_shapes

import resattn

NAMES = ["<img src=x onerror=alert(1)>", '"><script>alert(2)<!--', "{{ 7 * 7 }} &amp; $x$ \x07 caf\udce9"]
SHOWN = [*NAMES[:2], r"{{ 7 * 7 }} &amp; $x$ \x07 caf\xe9"]
FILE, RUN = "'><svg onload=alert(3)>\udcff.png", "<i>run\udce9"
# Whatever is wider than its box, and so lies over its neighbour or beyond the screen.
SPILLING = """return [...document.querySelectorAll("html, nav, section, figure, dt, dd, th, td, p")]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.textContent.slice(0, 40))"""


def words(page):
    """What a reader sees below the page's header."""
    body = Path(page).read_text(encoding="utf-8").split("<main>")[1].split("</main>")[0]
    return " ".join(html.unescape(re.sub("<.*?>", " ", body)).split())


@pytest.fixture
def page(cli):
    """Of a run with hostile names, on a folder in which one image of each class lies in the next class."""
    for folder, seed in ("images", 0), ("new", 1):
        write_shapes(Path(folder), [24 if folder == "images" else 4 + k for k in range(3)], seed)
        for number, name in enumerate(NAMES):
            Path(folder, str(number)).rename(Path(folder, name))
    for name, other in zip(NAMES, NAMES[1:] + NAMES[:1], strict=True):
        Path("new", name, "0.png").rename(Path("new", other, FILE))
    resattn.pack("set", "images", num_thread=1)
    cli("train", *TINY, *PLAIN, "--data", "set", "--save-dir", "r")
    Path("r").rename(RUN)
    assert "on all 15 images: out/r.html" in cli("report", f"{RUN}/last", "--data", "new", "-o", "out/r.html").out
    return Path("out/r.html").resolve()


@pytest.mark.learns
def test_the_report_holds_everything_and_keeps_names_as_text(page, refusal):
    text, tags, parser = page.read_text(encoding="utf-8"), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(text)
    sections = [own["id"] for tag, own in tags if tag == "section"]
    assert sections == ["curves", "names", "confusion", "calibration", "coverage", "mistakes"]
    assert all(own[key].startswith(("data:", "#")) for _, own in tags for key in ("src", "href") if key in own)
    assert [tag for tag, _ in tags if tag in ("script", "svg", "i")] == ["script"]
    assert set(SHOWN) <= set(map(html.unescape, re.findall("<td>(.*?)</td>", text)))
    files = list(map(html.unescape, re.findall('class="file">(.*?)</p>', text)))
    assert {f"{name}/{FILE[:-5]}\\xff.png" for name in SHOWN} <= set(files)
    low, high = binomtest(15 - len(files), 15).proportion_ci(method="wilson")
    score = f"accuracy on all 15 images {1 - len(files) / 15:.4f} 95% interval {low:.4f} to {high:.4f}"
    assert words(page).startswith(f"{score} baseline accuracy 0.4000 always answering {SHOWN[2]}")
    assert "a report's name ends in .html" in refusal("report", RUN, "-o", "r.pdf")


@pytest.mark.parametrize(("classes", "has_top5"), [(6, False), (24, True)])
def test_numbers_are_rounded_top5_needs_many_classes_and_nothing_warns(cli, classes, has_top5):
    """With 25 images of 24 classes, scikit-learn would take the labels for a regression's."""
    write_shapes(Path("images/train"), [3] * classes, seed=0)
    write_shapes(Path("images/test"), [2] + [1] * (classes - 1), seed=1)
    resattn.pack("set", "images", num_thread=1)
    cli("train", *TINY, *PLAIN, "--epochs", 1, "--data", "set", "--save-dir", "r")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cli("report", "r", "--mistakes", 1)
        assert ("\ntop5" in cli("evaluate", "r").out) == has_top5
    assert not [each for each in caught if "sklearn" in each.filename]
    text = words("report.html")
    assert bool(re.search("top-?5", text)) == has_top5 and f"baseline accuracy {2 / (classes + 1):.4f}" in text
    table = re.search(r"without the least certain (100%.*) The worst", text)[1]
    assert re.fullmatch(r"(\d+% \d\.\d{4} ?){5}", table) and not re.search(r"\.\d{5}", text)


def test_the_baseline_of_an_out_of_fold_score_is_on_the_same_images(train, cli):
    train("r", "--epochs", 1)
    write_shapes(Path("few"), [13, 10, 8], seed=5)
    cli("fit", "few", "--init-from", "r", "--save-dir", "f", "--device", "cpu")
    cli("report", "f", "--mistakes", 1)
    assert re.match(rf"accuracy on 31 images, out of fold.*? baseline accuracy {13 / 31:.4f} ", words("report.html"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromium-driver")
def test_a_browser_shows_every_picture_runs_no_name_and_sorts_and_finds(page):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in quiet.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(page.as_uri())

        def texts(selector):
            return [each.text for each in browser.find_elements("css selector", selector) if each.is_displayed()]

        assert texts("h1") == [r"<i>run\xe9"] and set(texts("#names td:first-child")) == set(SHOWN)
        assert set(texts(".truth")) == set(SHOWN) and all("<svg onload" in name for name in texts(".file")[:3])
        widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 4 + 2 * len(texts(".file")) and all(widths)  # four plots
        for width in 360, 1200:
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            assert browser.execute_script(SPILLING) == []
        for counts in ["4", "5", "6"], ["6", "5", "4"]:
            browser.find_elements("css selector", "#names button")[-1].click()
            assert texts("#names td:last-child") == counts
        browser.find_element("css selector", "input").send_keys("<IMG")
        assert texts("#names td:first-child") == SHOWN[:1]
        assert not browser.get_log("browser")  # which would hold whatever the page's policy had to block
