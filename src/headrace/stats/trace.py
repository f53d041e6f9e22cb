"""A profile's recent calls in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace.stats import cells

if TYPE_CHECKING:
    from headrace.stats.profile import Profile


def trace_events(profile: Profile) -> list[dict[str, Any]]:
    # A call comes before those inside it.
    spans = sorted(profile.spans, key=lambda span: (span.start, -span.seconds))
    # Python's thread identifiers do not fit the format's 32 bits.
    threads = dict.fromkeys(span.thread for span in spans)
    numbers = {thread: number for number, thread in enumerate(threads, 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": "Headrace"}}
    ]
    events += [
        {"ph": "M", "name": "thread_name", "tid": number, "args": {"name": "Thread"}}
        for number in numbers.values()
    ]
    for span in spans:
        stage = profile.stages[span.stage]
        events.append(
            {
                "ph": "X",
                "name": stage.name,
                "cat": stage.kind,
                "tid": numbers[span.thread],
                "ts": span.start * 1e6,
                "dur": span.seconds * 1e6,
                "args": {"elements": span.elements, "line": cells.place(stage)},
            }
        )
    return [event | {"pid": 1} for event in events]
