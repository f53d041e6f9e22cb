"""What statistics cost on clicks: under 10% for recording, and under 3% for the profile."""

from functools import partial

from benchmarks.job import Job
from benchmarks.jobs.clicks import Clicks

_CLICKS = Clicks()


def _recording(dataset):
    import headrace as hr

    return dataset.apply(hr.latency_stats("latency")).apply(hr.bytes_produced_stats("bytes"))


def _recorded(files, each_record):
    import headrace as hr

    records = hr.TFRecordDataset(files)
    if each_record:
        records = _recording(records)
    batches = records.batch(_CLICKS.batch_size).parse_example(_CLICKS.features())
    if not each_record:
        batches = _recording(batches)
    return batches.prefetch().apply(hr.set_stats_aggregator(hr.StatsAggregator()))


_CONTENDERS = {
    "headrace, recording batches": partial(_recorded, each_record=False),
    "headrace, recording records": partial(_recorded, each_record=True),
    "unrecorded headrace": _CLICKS.as_stage,
}

JOBS = [Job("clicks-recorded", _CLICKS.records, _CLICKS.files, _CONTENDERS, target=0.9)]


def _unprofiled(files):
    """Runs in a process of its own, so it can take the clocks out of the engine."""
    from headrace.core.stage import Stage

    def unmeasured(stage, call, request):
        chunk = call(request)
        stage.meter.calls_until_weighing -= 1
        if stage.meter.calls_until_weighing < 0 and chunk.length:
            stage.meter.weigh(chunk)  # Requests are sized by this, profile or not.
        return chunk

    Stage._measure = unmeasured
    return _CLICKS.as_stage(files)


_PROFILED = {"headrace": _CLICKS.as_stage, "unprofiled headrace": _unprofiled}
JOBS.append(Job("clicks-profiled", _CLICKS.records, _CLICKS.files, _PROFILED, target=0.97))
