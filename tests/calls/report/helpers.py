"""File names and synthetic scores for the tests of report.html."""

from datetime import datetime, timedelta

from edge_ser import Recognizer
from edge_ser.calls.config import ReportConfig
from edge_ser.calls.output.report import Report
from edge_ser.calls.records import Call, CallScores, ChannelScores
from edge_ser.calls.summary import CallSummary, summarise_call
from edge_ser.results import Event
from edge_ser.tracking.priority import Ranking

NAMES = [
    "<img src=x onerror=alert(1)>.wav",
    "<!--<script>.wav",
    "=a'b\"c #1?%20&amp;.wav",
    "通話.wav",
]
SPEAKER = "</script><b>x"


def make_channel(channel, first_anger, second_anger, clipped=0.0):
    """Return a channel whose anger probability is `first_anger` for 20 s, then `second_anger`."""
    segments = []
    for n, angry in enumerate([first_anger] * 4 + [second_anger] * 4):
        probabilities = {"angry": angry, "neutral": 1 - angry}
        label = max(probabilities, key=probabilities.get)
        segments.append(Event(label, probabilities[label], probabilities, 5 * n, 5 * n + 4))
    return ChannelScores(channel, segments, clipped_seconds=clipped)


def write_synthetic_report(path, calls):
    """Write a report of (name, day, queue, channels) rows, without audio files."""
    config = ReportConfig(
        ("angry", "neutral"), Ranking(("angry",)), ("customer", "agent"), ("queue",)
    )
    report, summaries = Report(path, config), []
    for name, day, queue, channels in calls:
        date = datetime(2026, 12, 31) + timedelta(day)
        call = Call(name, (path.with_name(name),), date=date, details=(queue,))
        scores = CallScores(40, len(channels) == 1, channels)
        report.add_call(call, scores)
        summaries.append(CallSummary(call, summarise_call(scores, config)))
    report.write(summaries, Recognizer().info, {})
    return path
