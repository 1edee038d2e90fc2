from tools.benchmarks.onnx_pipeline import main


def test_onnx_pipeline_benchmark_reports_agreement_and_speed(data_directory, capsys):
    assert main(["--corpus", "ravdess", "--clips=4", "--rounds=1"]) == 0
    output = capsys.readouterr().out
    assert "speech: 0.00 in silence" in output
    assert "ravdess: 100.0% of" in output
    assert "same label on 100.0% of 4 clips" in output
    assert "times numpy's CPU time" in output
