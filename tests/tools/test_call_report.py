from support import find_program
from tools.benchmarks import call_report


def test_call_report_benchmark_prints_a_row_per_call_count(capsys):
    find_program("chromium")
    call_report.main(["3"])
    _, _, row = capsys.readouterr().out.splitlines()
    call_count, *measurements = map(float, row.strip("|").split("|"))
    assert (call_count, len(measurements)) == (3, 5)
    _, report_mb, load_seconds, *_ = measurements
    assert 0 < report_mb < 1
    assert load_seconds > 0
