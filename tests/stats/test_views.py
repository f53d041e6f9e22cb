"""Tables, reports and exports, of a profile whose figures are fixed."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from rich.console import Console

import headrace as hr
from headrace.formats.events import EventWriter
from headrace.stats import cells
from headrace.stats.aggregator import Channel
from headrace.stats.live import PrometheusCollector
from headrace.stats.profile import Cause, Diagnosis, Profile, Span, StageProfile

from support import run_python

ODD = '[bold]<i>"a"</i>&amp;\\[/x] :smile: é'
"""A name that means something to HTML, Rich and Prometheus."""


def _stage(name, consumer, self_time, **more):
    figures = {"elements": 12_000, "bytes": 3_500_000, "cpu_time": self_time / 2, "wait_time": 0}
    figures |= {"parallelism": 1, "interleave_depth": 0} | more
    return StageProfile(name, "map", "/src/train.py", 7, consumer, self_time=self_time, **figures)


def _profile(name="decode"):
    buffer = {"buffer_size": 1, "buffer_capacity": 4, "buffer_utilization": 0.25}
    stages = (
        _stage("prefetch", None, 0, wait_time=1.5, **buffer),
        _stage("interleave", 0, 0.25, parallelism=4, thread_utilization=0.5),
        _stage("list_files", 1, 0.25, interleave_depth=1),
        _stage(name, 1, 1.25, interleave_depth=1),
        _stage("read", 3, 0.25, interleave_depth=1),
    )
    diagnosis = Diagnosis(0.75, stages[3], Cause.HOLDS_THE_GIL, "It is Python.", "Use more.", 2.5)
    spans = Span(4, 2**47, 0.5, 0.125, 8), Span(3, 2**47, 0.5, 0.25, 8), Span(0, 5, 0.25, 1, 1)
    return Profile(stages, 400, 2.0, diagnosis, spans)


def _aggregator(tag="size"):
    channel = Channel(hr.StatsAggregator(), "")
    channel.observe_each(tag, np.arange(0, 2001), "bytes")
    channel.observe("wait", 1500, 3, "microseconds")
    channel.declare("unused", "bytes")
    channel.set("level", 0.5)
    channel.count("dropped", 1234)
    return channel.aggregator


def _words(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip("─ ")]


def test_a_profile_prints_in_the_order_of_the_program():
    assert _words(str(_profile())) == [
        "Stage Line Share Elements Bytes Own time CPU Waited Threads Buffer Depth",
        "list_files train.py:7 12% █ 12,000 3.5 MB 250 ms 50% 1 1",
        "┌ read train.py:7 12% █ 12,000 3.5 MB 250 ms 50% 1 1",
        "│ decode ◀ train.py:7 62% ██████ 12,000 3.5 MB 1.25 s 50% 1 1",
        "interleave train.py:7 12% █ 12,000 3.5 MB 250 ms 50% 4 (50%)",
        "prefetch train.py:7 0% 12,000 3.5 MB 0 s 1.5 s 1 1/4 (25%)",
        "Loop 400 elements in 2 s (200/s), 75% of it waiting for input",
        "Bottleneck decode (train.py:7): holds the GIL",
        "Evidence It is Python.",
        "Advice Use more.",
        "Gain about 2.5x faster",
    ]


def test_no_stage_is_blamed_for_a_slow_consumer():
    profile = _profile()
    diagnosis = replace(profile.diagnosis, cause=Cause.SLOW_CONSUMER, speedup=1)
    profile = replace(profile, diagnosis=diagnosis)
    assert "Bottleneck the consumer is the slow side" in _words(str(profile))
    assert not re.search("◀|Gain", str(profile))
    assert 'hot"' not in profile._repr_html_()


def test_an_aggregator_prints_each_kind_of_value():
    assert _words(str(_aggregator())) == [
        "Histogram Count Min Median Mean 99% Max",
        "size 2,001 0 B 1 kB 1 kB 1.98 kB 2 kB",
        "unused 0 - - - - -",
        "wait 3 1.5 ms 1.5 ms 1.5 ms 1.5 ms 1.5 ms",
        "Scalar Value",
        "level 0.5",
        "Counter Value",
        "dropped 1,234",
    ]
    assert str(hr.StatsAggregator()) == "No statistics have been recorded."


def test_figures_have_three_digits():
    assert list(map(cells.duration, [0.9996, 4e-7, 7200])) == ["1 s", "400 ns", "7,200 s"]
    assert (cells.size(999), cells.rate(2.5e6, 2), cells.rate(5, 0)) == ("999 B", "1.25M/s", "0/s")


def _rendered(subject, width):
    file = io.StringIO()
    Console(file=file, width=width, color_system=None).print(subject)
    return file.getvalue()


def test_a_narrow_terminal_loses_columns_and_no_digits():
    lines = _words(_rendered(_profile(), 60))
    assert "Bytes" not in lines[0]
    assert lines[3].startswith("│ decode ◀ train.py:7 62% ██████ 12,000 1.25 s")


@pytest.mark.parametrize("make", [_profile, _aggregator])
def test_names_stay_text_in_a_terminal(make):
    for text in str(make(ODD + "\x1b[2J\n")), _rendered(make(ODD + "\x1b[2J\n"), 200):
        assert ODD + "\\x1b[2J\\n" in text
        assert "\x1b" not in text


def test_json_is_strict_and_whole():
    def parse(subject):
        return json.loads(subject.to_json(), parse_constant=pytest.fail)

    profile = parse(_profile())
    assert profile == _profile().to_dict()
    assert profile["stages"][profile["diagnosis"]["stage"]]["name"] == "decode"
    assert (profile["diagnosis"]["cause"], len(profile["spans"])) == ("holds the GIL", 3)
    statistics = parse(_aggregator())
    size = statistics["histograms"]["size"]
    assert sum(bucket["values"] for bucket in size["buckets"]) == size["count"] == 2001
    assert statistics["histograms"]["unused"]["mean"] is None
    assert (statistics["scalars"], statistics["counters"]) == ({"level": 0.5}, {"dropped": 1234})


def test_a_trace_has_each_call_on_its_thread(tmp_path):
    _profile().save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [(e["name"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert calls == [("prefetch", 1, 25e4, 1e6), ("decode", 2, 5e5, 25e4), ("read", 2, 5e5, 125e3)]


def _samples(subject):
    parser = pytest.importorskip("prometheus_client.parser")
    families = parser.text_string_to_metric_families(subject.to_prometheus())
    return [sample for family in families for sample in family.samples]


def test_prometheus_reads_an_aggregator():
    tag = ODD + "\n"
    samples = _samples(_aggregator(tag))
    found = {(s.name, s.labels["tag"]): s.value for s in samples}
    assert found["headrace_histogram_count", tag] == 2001
    assert found["headrace_histogram_sum", tag] == sum(range(2001))
    assert found["headrace_histogram_count", "unused"] == 0
    assert found["headrace_scalar", "level"] == 0.5
    assert found["headrace_counter_total", "dropped"] == 1234
    buckets = [s for s in samples if s.name.endswith("bucket") and s.labels["tag"] == tag]
    assert 10 < len(buckets) < 20
    for bucket in buckets:
        assert bucket.value == sum(value <= float(bucket.labels["le"]) for value in range(2001))


def test_prometheus_reads_a_profile():
    found = {(s.name, s.labels.get("stage")): s.value for s in _samples(_profile(ODD))}
    assert found["headrace_loop_wait_share", None] == 0.75
    assert found["headrace_stage_self_seconds", ODD] == 1.25
    assert ("headrace_stage_buffer_utilization", ODD) not in found


def test_a_registry_follows_an_aggregator_and_an_iterator():
    registry = pytest.importorskip("prometheus_client").CollectorRegistry(auto_describe=True)
    aggregator = hr.StatsAggregator()
    weighed = hr.Dataset.range(5).apply(hr.bytes_produced_stats("a"))
    iterator = iter(weighed.apply(hr.set_stats_aggregator(aggregator)))
    registry.register(aggregator)
    registry.register(PrometheusCollector(iterator))
    for taken, _ in enumerate(iterator, 1):
        labels = {"tag": "a", "unit": "bytes"}
        assert registry.get_sample_value("headrace_histogram_sum", labels) == 8 * taken
        assert registry.get_sample_value("headrace_loop_elements") == taken


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    with pytest.raises(ImportError, match=r"pip install .*\[prometheus\]"):
        _aggregator().to_prometheus()


def test_tensorboard_loads_event_files_while_they_are_written(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with EventWriter(tmp_path / "logs" / "run") as events:
        events.write(_aggregator(ODD), step=3)
        events.write(_profile(), step=4)
        events.write(_aggregator(ODD), step=5)
        loaded = reading.EventAccumulator(str(tmp_path / "logs" / "run"), {"histograms": 0})
        loaded.Reload()
    assert loaded.file_version == 2
    assert sorted(loaded.Tags()["histograms"]) == sorted([ODD, "wait"])
    first, second = loaded.Histograms(ODD)
    assert (first.step, second.step) == (3, 5)
    assert sum(first.histogram_value.bucket) == first.histogram_value.num == 2001
    assert [event.value for event in loaded.Scalars("dropped")] == [1234, 1234]
    assert [(e.step, e.value) for e in loaded.Scalars("input/wait_share")] == [(4, 0.75)]


def test_exports_refuse_other_things(tmp_path):
    with EventWriter(tmp_path) as events:
        with pytest.raises(hr.InvalidArgumentError, match="or a profile, not dict"):
            events.write({}, 0)
        with pytest.raises(hr.InvalidArgumentError, match="`step`"):
            events.write(_profile(), 0.5)
    with pytest.raises(hr.FailedPreconditionError, match="closed"):
        events.write(_profile(), 0)
    with pytest.raises(hr.InvalidArgumentError, match="or a profile, not str"):
        _profile().save_html(tmp_path / "report.html", "title")


def test_a_notebook_gets_a_fragment_whose_styles_stay_inside_it():
    for subject in _profile(ODD), _aggregator(ODD):
        fragment = subject._repr_html_()
        assert fragment.startswith('<div class="headrace tex2jax_ignore mathjax_ignore">')
        assert ODD not in fragment
        assert ODD in unescape(fragment)
    selectors = re.findall(r"^ *(\S.*) \{", fragment.split("</style>")[0], re.MULTILINE)
    assert all(".headrace" in line or line.startswith("@media") for line in selectors)


def test_views_of_nothing(tmp_path):
    unstarted = iter(hr.Dataset.range(3).prefetch()).profile()
    for subject in unstarted, replace(_profile(), spans=(Span(0, 1, 0, 0, 0),), seconds=0):
        assert "Bottleneck" in str(subject)
        subject.save_html(tmp_path / "report.html", hr.StatsAggregator())
        assert "None have been recorded" in (tmp_path / "report.html").read_text("utf-8")
        assert subject.get_summary()


_PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const box = node => node.getBoundingClientRect();
document.body.textContent = JSON.stringify({
  verdict: all(".verdict h2")[0].textContent,
  rows: all("tbody th").map(cell => cell.textContent),
  bars: all("tbody .bar > b").map(bar => box(bar).width / box(bar.parentNode).width),
  boxes: all(".plan .box").map(node => [box(node).x, box(node).y]),
  calls: all(".timeline .call").map(node => box(node).width),
  captions: all("figcaption").map(node => node.textContent),
  columns: all("figure .mark").filter(node => box(node).height > 0).length,
  foreign: all("i, img, link, iframe, [src], [href]").length,
  loaded: performance.getEntriesByType("resource").length,
  overflow: document.documentElement.scrollWidth > innerWidth,
});
</script>"""


@pytest.mark.parametrize("width", [500, 1300])
def test_a_browser_draws_the_report(tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    path, aggregator = tmp_path / "report.html", _aggregator(ODD)
    _profile(ODD).save_html(path, aggregator)
    path.write_text(path.read_text("utf-8") + _PROBE, "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        f"--disable-component-update --disable-sync --window-size={width},900 --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags.split(), *as_root, f"--user-data-dir={tmp_path / 'browser'}"]
    dom = subprocess.run([*command, path.as_uri()], capture_output=True, check=True, timeout=80)
    page = json.loads(unescape(re.search(r"<body.*?>(.*)</body>", dom.stdout.decode(), re.S)[1]))

    assert page["verdict"] == f"{ODD}: holds the GIL"
    assert page["rows"] == ["list_files", "┌ read", f"│ {ODD}", "interleave", "prefetch"]
    assert page["bars"] == pytest.approx([0.2, 0.2, 1, 0.2, 0], abs=0.01)
    prefetch, interleave, files, decode, read = page["boxes"]
    assert read[0] < decode[0] == files[0] < interleave[0] < prefetch[0]
    assert read[1] == decode[1] > files[1] == interleave[1] == prefetch[1]
    assert np.divide(page["calls"], page["calls"][2]) == pytest.approx([1 / 6, 1 / 3, 1], abs=0.01)
    assert page["captions"] == [ODD, "unused", "wait"]
    assert page["columns"] == sum(len(h.buckets()) for h in aggregator.histograms.values())
    assert (page["foreign"], page["loaded"], page["overflow"]) == (0, 0, False)


def test_importing_headrace_loads_no_library_of_the_views():
    names = {"rich", "google.protobuf", "prometheus_client"}
    assert run_python(f"import sys, headrace; print({names} & set(sys.modules))") == "set()\n"
