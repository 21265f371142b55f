"""The report of the built mcts_cli, read as users read it: by a browser, Markdown and Graphviz."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

CLI = Path(__file__).resolve().parents[2] / "build-test" / "mcts_cli"
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
SEARCH = ["--sizes", "4096", "--mode", "fp32", "--accuracy", "exact", "--work-dir", "."]
AWKWARD = '</script><img src=x><!-- "q" \'q\' \\"\\n \\N &lt; `a` \\| [b](c) **d** @DATA@ é\\'

pytestmark = pytest.mark.skipif(not CLI.exists(), reason="build-test/mcts_cli is not built")


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run(folder, *flags):
    done = subprocess.run([CLI, *flags], cwd=folder, env=NO_GPU, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def entry(labels, reward, tensor=None, **fields):
    """A made-up trial, whose kernel has counters if its tensor pipe's share is given."""
    ms = 2 / (reward or 1)
    launch = dict.fromkeys(["blocks", "threads", "registers", "shared_bytes", "local_bytes"], 64)
    idle = dict.fromkeys(["fma", "issue", "shared", "l2", "dram", "bank_conflicts", "occupancy"], 0)
    kernel = fields.pop("kernel", "main")
    timing = {"d": 4096, "family": fields.pop("family", "unit"), "ms": ms, "reference_ms": 2}
    counters = {"kernel": kernel, "ms": ms, "tensor": tensor, "stalls": {kernel: tensor}} | idle
    decisions = [label.removeprefix("no ").split(",")[0].rstrip(")") + ")" for label in labels]
    moves = [label for label in labels if not label.startswith("no ")]
    return {
        **{"version": 1, "run": "run-1", "command": "", "seed": 0, "elapsed_s": 1},
        **{"tree": "first", "size_class": "class", "mode": "fp32", "is_final": False},
        **{"gpu": "GPU", "arch": "sm_86", "toolchain": "nvcc", "timer": "cupti"},
        **{"trace": "; ".join(moves), "hash": "".join(labels), "bit_identical": True},
        **{"verdict": "passed" if reward else "wrong", "detail": "", "reward": reward},
        "line": [{"decision": d, "label": a} for d, a in zip(decisions, labels, strict=True)],
        "timings": [timing | {"kernels": [launch | {"name": kernel, "ms": ms}]}] if reward else [],
        "counters": [counters] if tensor else [],
    } | fields


def small_search(**fields):
    def line(m, last):
        return ["library(down)", "fuse(main)", "fuse(up)", f"tile_blocks(main, m={m}, n=64)", last]

    trials = [
        entry(line(32, "no walk_blocks(main)"), 1, tensor=0.4),
        entry(line(32, "walk_blocks(main, rows=4)"), 0, detail="off by 3"),
        entry(line(64, "no walk_blocks(main)"), 1.5, tensor=0.8),
        entry(["no library(down)"], 0.5, tree="second"),
    ]
    return [trial | {"elapsed_s": 10 * i} | fields for i, trial in enumerate(trials, 1)]


def awkward_search():
    names = ["tree", "size_class", "mode", "gpu", "toolchain", "timer", "kernel", "family"]
    fields = dict.fromkeys(names, AWKWARD) | {"run": "</script><img src=x>"}
    return [
        entry([AWKWARD], 2, tensor=0.8, **fields),
        entry([f"no {AWKWARD}"], 1, tensor=0.4, **fields),
        entry([f"{AWKWARD}2"], 0, verdict=AWKWARD, detail=f"{AWKWARD}\r\n# \0\x1b", **fields),
        entry(["long"], 0, detail="é" * 20_000, **fields),
    ]


def report(folder, entries):
    (folder / "journal.jsonl").write_text("".join(json.dumps(each) + "\n" for each in entries))
    run(folder, "--report", "--work-dir", ".")
    return folder


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, folder):
        self.driver.get((folder / "report.html").as_uri())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def text(self, selector):
        """Only what can be seen, once the folds that were just opened have been filled."""
        self.driver.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        return " ".join(" ".join(element.text for element in self.all(selector)).split())

    def click(self, selector, words):
        self.text(selector)
        element = next(each for each in self.all(selector) if words in each.text)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    # Chromium's sandbox does not start for root, whom CI runs as.
    for flag in ["headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1400,1000"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser):
    yield Page(browser)
    # An error in the script would be here, and so would an attempt to fetch anything.
    assert browser.get_log("browser") == []


def test_the_tree_folds_and_unfolds(page, tmp_path):
    page.open(report(tmp_path, small_search()))
    folded = page.text(".tree")
    assert "tile_blocks(main, m=64, n=64)+1 1.500× 1 path" in folded
    assert folded.startswith("3 of the winner's choices, with no rival here tile_blocks")
    assert "m=32" not in folded

    page.click(".tree summary", "m=64")
    assert "tile_blocks(main, m=32, n=64) 1.000× 2 paths" in page.text(".tree")
    page.click(".tree summary", "m=32")
    assert "off by 3" not in page.text(".tree")
    page.click(".tree summary", "no walk_blocks")
    unfolded = page.text(".tree")
    assert "walk_blocks(main, rows=4) wrong: off by 3" in unfolded

    page.click(".tree summary", "m=64")
    assert page.text(".tree") == folded
    page.click(".tree summary", "m=64")
    assert page.text(".tree") == unfolded

    page.click("button", "Fold all")
    assert page.text(".tree") == folded
    for _ in range(3):
        assert page.text(".tree") != unfolded
        page.click("button", "Unfold one level")
    assert page.text(".tree") == unfolded


def test_a_move_shows_its_gain_its_counters_and_its_ir(page, tmp_path):
    page.open(report(tmp_path, small_search()))
    assert "computes main in tiles of 64 x 64; and leaves down to" in page.text("#winner")
    assert "fuse(main)" not in page.text("#gains")
    page.click("#gains summary", "3 moves for which no other choice was tried")
    assert "fuse(main) not measured" in page.text("#gains")
    assert "tile_blocks(main, m=64, n=64) m=32 +50.0% none" in page.text("#gains")
    page.click(".step summary", "tile_blocks")
    assert "tensor pipe 40% 80%" in page.text(".evidence")

    for button in page.all(".skipped button"):
        page.driver.execute_script("arguments[0].click()", button)
    trace = "library(down); fuse(main); fuse(up)"
    for column, moves in [(1, trace), (2, trace + "; tile_blocks(main, m=64, n=64)")]:
        ir = run(tmp_path, "--dump-ir", "--apply", moves).stdout
        assert page.text(f".diff td:nth-child({column})").split() == ir.split()
    assert "64" in page.text(".added")
    assert "input" not in page.text(".added, .removed")


def test_it_shows_progress_failures_and_the_limit_of_the_selected_tree(page, tmp_path):
    page.open(report(tmp_path, small_search()))
    assert [len(page.all(mark)) for mark in (".curve", ".trial", ".miss")] == [2, 2, 1]
    assert page.all(".curve.shown")[0].get_attribute("d").count("V") == 1
    assert "reach 80% of the hardware limit" in page.text("#limit")
    page.click("#failures summary", "wrong")
    assert "1 off by 3 first" in page.text("#failures")

    page.click("#trees button", "second")
    assert "Counters were not read for this plan" in page.text("#limit")
    assert page.text(".tree") == "no library(down) 0.500× 1 path"
    page.click("option", "first")
    assert "1.500×" in page.text("#winner")


def test_estimates_are_labelled(page, tmp_path):
    page.open(report(tmp_path, small_search(gpu="", counters=[])))
    assert "NOT MEASURED" in page.text("header")
    for part in (".tiles", "#progress", "#trees", "#winner", "#gains", "#tree"):
        assert "estimate" in page.text(part)
    assert "no GPU was used" in page.text("#limit")


def test_a_run_in_which_nothing_passed_has_a_page(page, tmp_path):
    page.open(report(tmp_path, [entry(["fuse(main)"], 0, detail="off by 3")]))
    assert "No plan of this tree passed" in page.text("#winner")
    assert "fuse(main) wrong: off by 3" in page.text(".tree")


def test_text_stays_text_in_the_page(page, tmp_path):
    page.open(report(tmp_path, awkward_search()))
    for _ in range(3):
        page.driver.execute_script("for (d of document.querySelectorAll('details')) d.open = true")
        page.text("h1")
    for part in ("header", "#trees", "#limit", ".step", ".evidence", ".tree", "#failures td"):
        assert AWKWARD in page.text(part), part
    assert "cannot replay" in page.text(".step")
    assert (len(page.all("script")), page.all("img")) == (2, [])


def test_text_stays_text_in_markdown(tmp_path):
    source = report(tmp_path, awkward_search()) / "output.md"
    command = [tool("cmark-gfm"), "--unsafe", "-e", "table", "-e", "autolink", source]
    body = ElementTree.fromstring(f"<body>{subprocess.check_output(command, text=True)}</body>")
    assert {element.tag for element in body.iter()} <= {
        *("body", "h1", "h2", "h3", "p", "a", "code"),
        *("table", "thead", "tbody", "tr", "th", "td"),
    }
    assert [link.get("href") for link in body.iter("a")] == ["report.html"]
    cells = ["".join(cell.itertext()) for cell in body.iter("td")]
    assert cells[:3] == [AWKWARD, "4", "2"]
    assert f"{AWKWARD}  #   " in cells


def test_text_stays_text_in_dot(tmp_path):
    dot = run(report(tmp_path, awkward_search()), "--dump-tree=dot", "--work-dir", ".").stdout
    drawn = subprocess.run([tool("dot"), "-Tsvg"], input=dot, capture_output=True, text=True)
    assert (drawn.returncode, drawn.stderr) == (0, "")
    texts = [each.text for each in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")]
    assert texts.count(AWKWARD) == 3  # The GPU, the tree and the winning move.


def test_an_interrupted_search_leaves_the_report_that_its_journal_gives(page, tmp_path):
    journal = tmp_path / "journal.jsonl"
    command = [CLI, *SEARCH, "--budget", "5m"]
    with subprocess.Popen(command, cwd=tmp_path, env=NO_GPU, stdout=subprocess.PIPE) as search:
        while not (journal.exists() and b'"passed"' in journal.read_bytes()):
            assert search.poll() is None
            time.sleep(0.1)
        search.send_signal(signal.SIGINT)
        summary = search.communicate()[0].decode()
    assert "it was interrupted" in summary
    assert "is in ./output.md and ./report.html" in summary

    files = [tmp_path / "output.md", tmp_path / "report.html"]
    written = [file.read_bytes() for file in files]
    for file in files:
        file.unlink()
    with journal.open("a") as torn:
        torn.write('{"arch":')
    run(tmp_path, "--report", "--work-dir", ".")
    assert [file.read_bytes() for file in files] == written

    page.open(tmp_path)
    page.click("#gains summary", "no other choice was tried")
    page.click(".step summary", "tile_blocks")
    assert page.text(".added")


def test_a_report_that_cannot_be_written_costs_only_a_warning(tmp_path):
    (tmp_path / "report.html").mkdir()
    search = run(tmp_path, *SEARCH, "--trials", "1")
    assert "the report is missing or out of date: cannot write ./report.html" in search.stderr
    assert "__global__" in (tmp_path / "optimized_lora.cu").read_text()
