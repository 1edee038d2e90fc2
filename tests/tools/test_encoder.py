from edge_ser.features.registry import FeatureSet
from tools.benchmarks.encoder import count_operations, get_layer_means


def test_operation_count_matches_transformer_formula():
    size, frame_rate = 384, 50
    stem = 3 * 80 * size * 2 * frame_rate + 3 * size**2 * frame_rate
    layer = (12 * size**2 + 2 * 5 * frame_rate * size) * frame_rate
    assert count_operations(get_layer_means(FeatureSet("whisper-tiny"))) == 2 * (stem + 3 * layer)
