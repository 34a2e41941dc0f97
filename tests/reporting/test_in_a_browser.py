"""The page as a real headless Chromium builds and paints it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest
from PIL import Image

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
MARKUP = '"></code></td><script>document.title="taken"</script><i>&amp;{{7*7}}'


class Dom(HTMLParser):
    """Chromium writes its DOM with every element closed, but for the void ones."""

    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def opened(page):
    """The DOM, and how many pixels of each colour the window shows."""
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if browser is None and "CI" not in os.environ:
        pytest.skip("no Chromium or Chrome on PATH")
    assert browser, "CI needs Chromium or Chrome on PATH"
    shot, profile = Path("shot.png").absolute(), Path("profile").absolute()
    command = [browser, *FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)]
    command += [f"--user-data-dir={profile}", "--window-size=1200,2000", f"--screenshot={shot}"]
    command += ["--dump-dom", page.absolute().as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    dom = Dom()
    dom.feed(done.stdout)
    with Image.open(shot) as image:
        colours = image.convert("RGB").getcolors(image.width * image.height)
    return dom.tree.close(), {colour: count for count, colour in colours}


def text(element):
    return " ".join("".join(element.itertext()).split())


def cells(section):
    return [[text(cell) for cell in row] for row in section.findall(".//tbody/tr")]


@pytest.mark.slow
def test_the_page_of_a_sweep_in_which_jobs_died(cli, job):
    for seed in range(5):
        job(seed, f"tag=a seed={seed}", [0, 2 * seed + 2])
    job(5, "tag=a seed=5", [3], status="running", iterations=2)
    job(6, [f"tag={MARKUP}"], [-1, -2], config={"env": {"args": MARKUP}})
    job(
        "<i>",
        [f"tag={MARKUP}"],
        [],
        status="failed",
        error=MARKUP,
        observed={"observed": [3, 2, 4]},
        config={"env": {"args": MARKUP}},
    )
    assert cli("report", "runs")[0] == 0
    alone = Path(shutil.move("runs/report.html", "alone.html"))
    shutil.rmtree("runs")
    dom, pixels = opened(alone)

    assert text(dom.find(".//*[@id='summary']")) == (
        "8 runs of 2 configs: 6 finished 1 failed 1 unfinished shapes differ from the Plan"
    )
    assert cells(dom.find(".//*[@id='scores']")) == [
        [f"A tag={MARKUP}", "1 of 2", "-1.500 one seed, so no interval"],
        ["B tag=a", "5 of 6", "3.000 1.333 to 4.667"],
    ]
    assert [[row[0], *row[3:]] for row in cells(dom.find(".//*[@id='trouble']"))] == [
        ["<i>", "failed", "", f"{MARKUP} team.action differs from the Plan at sample"],
        ["5", "unfinished", "10 frames", "killed, or still running, at 10 of 20 frames"],
    ]
    (mismatch,) = dom.findall(".//*[@class='tensor differs']")
    assert [text(part) for part in mismatch] == [
        "team.action",
        "3 env 3 agent 4 feature float32",
        "3 env 2 agent 4 feature float32",
        "✗ differs in run <i>",
    ]
    assert [text(axis) for axis in dom.findall(".//*[@class='axis wrong']")] == ["2 agent"]

    assert not {"script", "i", "link"} & {element.tag for element in dom.iter()}
    addresses = [e.get(name) for e in dom.iter() for name in ("src", "href") if e.get(name)]
    assert all(address.startswith(("#", "data:image/png")) for address in addresses)
    # B's band is its orange at 16% over white, and nothing but the figure has that colour.
    band = sum(
        n for (r, g, b), n in pixels.items() if abs(r - 251) + abs(g - 240) + abs(b - 214) < 4
    )
    assert band > 10_000
    assert pixels[0xC4, 0x16, 0x2A] > 800  # the wrong axis, in red
