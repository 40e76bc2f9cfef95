"""The report's page, as a parser and as a real browser read it."""

import html
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from support import PLAIN, TINY, write_shapes

import resattn
from resattn.plots.score_plots import draw_calibration

NAMES = ["<img src=x onerror=alert(1)>", '"><script>alert(2)<!--', "{{ 7 * 7 }} &amp; $x$ \x07 caf\udce9"]
SHOWN = [*NAMES[:2], r"{{ 7 * 7 }} &amp; $x$ \x07 caf\xe9"]
FILE, RUN = "'><svg onload=alert(3)>\udcff.png", "<i>run\udce9"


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
    assert f"<dt>accuracy</dt><dd>{1 - len(files) / 15:.4f}</dd>" in text and "top5" not in text
    assert "a report's name ends in .html" in refusal("report", RUN, "-o", "r.pdf")


def test_the_calibration_error_weighs_each_bin_by_its_cases():
    probabilities, came_true = np.array([0.92, 0.98, 1.0, 0.25]), np.array([True, False, True, True])
    assert draw_calibration(probabilities, came_true, Path("c.svg")) == pytest.approx((0.9 + 0.75) / 4)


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
        for counts in ["4", "5", "6"], ["6", "5", "4"]:
            browser.find_elements("css selector", "#names button")[-1].click()
            assert texts("#names td:last-child") == counts
        browser.find_element("css selector", "input").send_keys("<IMG")
        assert texts("#names td:first-child") == SHOWN[:1]
        assert not browser.get_log("browser")  # which would hold whatever the page's policy had to block
