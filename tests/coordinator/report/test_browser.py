"""The report in headless Chromium, measured by a script in a page that embeds it in an iframe."""

import functools
import html
import http.server
import itertools
import json
import os
import re
import shutil
import subprocess
import threading

from duobayes.core.network.asia import ASIA
from duobayes.core.network.formats.read_network import read_network
from duobayes.core.text import escape_control_characters
from support import SHARED_DIRECTORY, require_dependency, requires_shared_data
from support.results import INJECTION_NAMES, make_injection_result, make_result

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = require_dependency("chromium", bool(CHROMIUM))

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]

PROBE = """<!DOCTYPE html><meta charset="utf-8"><link rel="icon" href="data:,"><pre></pre>
<script>
function measure(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect().toJSON();
  document.querySelector("pre").textContent = JSON.stringify({
    nodes: all(":is(#network, #graph) .node").map((node) => ({
      box: box(node.querySelector("rect")),
      lines: [...node.querySelectorAll("text")].map(box),
      fill: frame.contentWindow.getComputedStyle(node.querySelector("rect")).fill,
    })),
    scale: page.querySelector("svg.duobayes").getScreenCTM().a,
    frame: box(page.querySelector("svg.duobayes")),
    texts: all("#key text, #caption text").map(box),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    names: all("#variables td:first-child").map((cell) => cell.textContent),
    active: all("script, img, iframe, object, a, [src], [onerror]").length,
    loaded: frame.contentWindow.performance.getEntriesByType("resource").map((one) => one.name),
  });
}
</script>
<iframe src="report.html" width="1440" height="900" onload="measure(this)"></iframe>"""


def measure_report(result, directory, file_name="report.html"):
    """Return the measurements of `file_name` by `PROBE`, and assert that it loads no resource."""
    result.save(directory)
    # Remove the Content-Security-Policy, which would mask an escaping bug.
    page = directory / "report.html"
    page_without_csp, csp_count = re.subn(
        rb'<meta http-equiv="Content-Sec[^>]*>', b"", page.read_bytes()
    )
    assert csp_count == 1
    page.write_bytes(page_without_csp)
    (directory / "probe.html").write_text(PROBE.replace("report.html", file_name))
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/probe.html"
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={directory / 'profile'}", "--dump-dom", url]
        try:
            dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
        finally:
            server.shutdown()
    measurements = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom.decode())[1]))
    assert (requests, measurements["loaded"], measurements["active"]) == (
        ["/probe.html", f"/{file_name}"],
        [],
        0,
    )
    return measurements


def assert_no_overlap(boxes):
    for a, b in itertools.combinations(boxes, 2):
        is_horizontally_disjoint = a["right"] < b["left"] or b["right"] < a["left"]
        assert is_horizontally_disjoint or a["bottom"] < b["top"] or b["bottom"] < a["top"]


def assert_legible(measurements, variable_count):
    assert len(measurements["nodes"]) == variable_count
    assert len({node["fill"] for node in measurements["nodes"]}) == 2
    assert measurements["scale"] > 0.8
    assert measurements["overflow"] == 0
    assert_no_overlap([node["box"] for node in measurements["nodes"]])
    for node in measurements["nodes"]:
        box = node["box"]
        for line in node["lines"]:
            assert box["left"] < line["left"] < line["right"] < box["right"]
            assert box["top"] < line["top"] < line["bottom"] < box["bottom"]


def test_asia_report_is_legible(tmp_path):
    assert_legible(measure_report(make_result(ASIA), tmp_path), 8)


@requires_shared_data
def test_hepar2_report_is_legible(tmp_path):
    result = make_result(read_network(SHARED_DIRECTORY / "networks/hepar2.bif"))
    assert_legible(measure_report(result, tmp_path), 70)


def test_svg_figure_contains_legend_and_caption_without_overlap(tmp_path):
    measurements = measure_report(make_injection_result(), tmp_path, "network.svg")
    assert_legible(measurements, len(INJECTION_NAMES))
    frame, boxes = (
        measurements["frame"],
        [*measurements["texts"], *(node["box"] for node in measurements["nodes"])],
    )
    assert len(measurements["texts"]) > 10
    assert_no_overlap(boxes)
    for box in boxes:
        assert frame["left"] < box["left"] < box["right"] < frame["right"]
        assert frame["top"] < box["top"] < box["bottom"] < frame["bottom"]


def test_hostile_names_are_rendered_as_text(tmp_path):
    measurements = measure_report(make_injection_result(), tmp_path)
    assert measurements["names"] == list(map(escape_control_characters, INJECTION_NAMES))
    assert_legible(measurements, len(INJECTION_NAMES))
