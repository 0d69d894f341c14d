"""The ONNX counterparts of `Segmentation.predict_probabilities` (windowing, fusion) and `Segmentation.decode_labels`.

torch.onnx cannot trace loops over a dynamic time axis, so these graphs are written in ONNX's text syntax.
"""

import numpy as np
import onnx
import onnx.compose
import onnx.parser
from numpy.typing import NDArray

from hoi_pipeline.features.fields import Axis, list_names_with_axis
from hoi_pipeline.training.tasks.decoding import MIN_PROBABILITY

_PREFIX = "network_"
_FUSION_PREFIX = "fusion_"
FUSION_INPUT_NAMES = ("window_probabilities", "valid", "appearance", "appearance_valid")
FUSION_OUTPUT_NAMES = ("probabilities", "has_input")

# `window_body` is a placeholder for the network. A frame is read from the window whose half of the overlap contains it.
_WINDOWING = """
windowing () => ()
<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64 four = {4},
 int64[1] zero_1d = {0}, int64[1] one_1d = {1}, int64[1] minus_one_1d = {-1}>
{
    time_shape = Shape <start = 1, end = 2> (valid)
    frame_count = Squeeze (time_shape)
    window_length = Min (frame_count, test_window)
    triple_length = Mul (window_length, three)
    unclipped_hop = Div (triple_length, four)
    hop = Max (unclipped_hop, one)
    last_start = Sub (frame_count, window_length)
    start_limit = Add (last_start, hop)
    unclipped_starts = Range (zero, start_limit, hop)
    starts = Min (unclipped_starts, last_start)
    window_count = Size (starts)
    window_offsets = Range (zero, window_length, one)
    always = Equal (zero, zero)
    windows = Loop (window_count, always) <body = window_body () => () {}>

    previous_starts = Slice (starts, zero_1d, minus_one_1d)
    next_starts = Slice (starts, one_1d, time_shape)
    start_sums = Add (previous_starts, next_starts)
    doubled_boundaries = Add (start_sums, window_length)
    boundaries = Div (doubled_boundaries, two)
    boundary_shape = Shape (boundaries)
    boundary_ones = Expand (one, boundary_shape)
    frame_zeros = Expand (zero, time_shape)
    is_boundary = ScatterElements (frame_zeros, boundaries, boundary_ones)
    window_indices = CumSum (is_boundary, zero)
    frame_indices = Range (zero, frame_count, one)
    frame_starts = Gather (starts, window_indices)
    frame_offsets = Sub (frame_indices, frame_starts)
    window_column = Unsqueeze (window_indices, one_1d)
    offset_column = Unsqueeze (frame_offsets, one_1d)
    window_coordinates = Concat <axis = 1> (window_column, offset_column)
    time_major_windows = Transpose <perm = [0, 2, 1, 3, 4]> (windows)
    time_major_window_probabilities = GatherND (time_major_windows, window_coordinates)
    window_probabilities = Transpose <perm = [1, 0, 2, 3]> (time_major_window_probabilities)
}
"""

_WINDOW_BODY = """
window_body (int64 window_index, bool condition) => (bool next_condition)
{
    next_condition = Identity (condition)
    window_start = Gather (starts, window_index)
    window_frames = Add (window_start, window_offsets)
}
"""

_ARGMAX = """
argmax () => () { decoded_labels = ArgMax <axis = 3, keepdims = 0> (probabilities) }
"""

# The same float64 operations as `decoding.decode_viterbi`, so ties break identically. Both states are (B, H, classes).
_VITERBI = """
viterbi () => ()
<int64[1] target_axis = {2}, int64[1] source_axis = {3}, double zero_score = {0}>
{
    time_major_probabilities = Transpose <perm = [1, 0, 2, 3]> (probabilities)
    clipped_probabilities = Max (time_major_probabilities, min_probability)
    double_probabilities = Cast <to = 11> (clipped_probabilities)
    emissions = Log (double_probabilities)
    state_shape = Shape <start = 1> (emissions)
    initial_state = Expand (zero_score, state_shape)
    final_forward_state, path_scores = Scan (initial_state, emissions) <
        num_scan_inputs = 1,
        body = forward_step (double[?, ?, ?] best_incoming, double[?, ?, ?] emission)
            => (double[?, ?, ?] next_best_incoming, double[?, ?, ?] frame_scores)
        {
            frame_scores = Add (emission, best_incoming)
            source_scores = Unsqueeze (frame_scores, target_axis)
            candidate_scores = Add (incoming_transitions, source_scores)
            next_best_incoming = ReduceMax <keepdims = 0> (candidate_scores, source_axis)
        }
    >
    transition_rows = Flatten <axis = 2> (incoming_transitions)
    final_backward_state, time_major_labels = Scan (initial_state, path_scores) <
        num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
        body = backward_step (double[?, ?, ?] outgoing, double[?, ?, ?] path_score)
            => (double[?, ?, ?] previous_outgoing, int64[?, ?] frame_labels)
        {
            total_scores = Add (outgoing, path_score)
            frame_labels = ArgMax <axis = 2, keepdims = 0> (total_scores)
            row_indices = Add (frame_labels, track_row_offsets)
            previous_outgoing = Gather (transition_rows, row_indices)
        }
    >
    decoded_labels = Transpose <perm = [1, 0, 2]> (time_major_labels)
}
"""

# Substitutes for the fusion graph in a model without appearance.
_NETWORK_ONLY = """
network_only () => ()
{
    probabilities = Identity (window_probabilities)
    float_valid = Cast <to = 1> (valid)
    flat_valid = Flatten (float_valid)
    max_valid = ReduceMax (flat_valid, one_1d)
    has_person = Cast <to = 9> (max_valid)
    has_input = Unsqueeze (has_person, one_1d)
}
"""

# As in `Segmentation.predict`, a clip without any input has labels of -1.
_INPUT_MASK = """
input_mask () => () <int64 no_prediction = {-1}> { labels = Where (has_input, decoded_labels, no_prediction) }
"""


def _build_window_body(network: onnx.GraphProto) -> onnx.GraphProto:
    """Return a Loop body that applies `network` to one window of the outer graph's inputs."""
    body = onnx.parser.parse_graph(_WINDOW_BODY)
    frame_field_names = list_names_with_axis(Axis.FRAME)
    for name in (value.name for value in network.input):
        if name not in frame_field_names:
            body.node.append(onnx.helper.make_node("Identity", [name], [_PREFIX + name]))
        else:
            body.node.append(onnx.helper.make_node("Gather", [name, "window_frames"], [_PREFIX + name], axis=1))
    # `value_info` is not copied: its `time` dimension denotes the window here, and the recording in the outer graph.
    prefixed_network = onnx.compose.add_prefix_graph(network, _PREFIX)
    body.node.extend(prefixed_network.node)
    body.initializer.extend(prefixed_network.initializer)
    body.output.append(
        onnx.helper.make_tensor_value_info(f"{_PREFIX}probabilities", onnx.TensorProto.FLOAT, [None] * 4)
    )
    return body


def _prefix_fusion_graph(fusion: onnx.GraphProto) -> onnx.GraphProto:
    """Return a copy of `fusion` in which only the inputs and outputs keep their names."""
    graph = onnx.compose.add_prefix_graph(fusion, _FUSION_PREFIX)
    for name in FUSION_INPUT_NAMES:
        graph.node.insert(0, onnx.helper.make_node("Identity", [name], [_FUSION_PREFIX + name]))
    for name in FUSION_OUTPUT_NAMES:
        graph.node.append(onnx.helper.make_node("Identity", [_FUSION_PREFIX + name], [name]))
    return graph


def build_segmenter_graph(
    network: onnx.GraphProto,
    *,
    test_window: int,
    track_count: int,
    class_count: int,
    transitions: NDArray[np.float32] | None,
    fusion: onnx.GraphProto | None = None,
) -> onnx.GraphProto:
    """Wrap `network` in a graph with the outputs `probabilities` (B, T, H, classes) and `labels` (B, T, H).

    `transitions` (H, classes, classes) selects Viterbi decoding; None selects the argmax of each frame.
    `fusion` is a traced `FrameFusion` from `FUSION_INPUT_NAMES` to `FUSION_OUTPUT_NAMES`.
    """
    windowing = onnx.parser.parse_graph(_WINDOWING)
    (loop,) = (node for node in windowing.node if node.op_type == "Loop")
    loop.attribute[0].g.CopyFrom(_build_window_body(network))

    decoding = onnx.parser.parse_graph(_ARGMAX if transitions is None else _VITERBI)
    fusion_graph = onnx.parser.parse_graph(_NETWORK_ONLY) if fusion is None else _prefix_fusion_graph(fusion)
    stages = [windowing, fusion_graph, decoding, onnx.parser.parse_graph(_INPUT_MASK)]
    constants: dict[str, NDArray[np.generic]] = {"test_window": np.array(test_window, np.int64)}
    if transitions is not None:
        constants["min_probability"] = np.array(MIN_PROBABILITY, np.float32)
        constants["incoming_transitions"] = transitions.transpose(0, 2, 1).astype(np.float64)
        constants["track_row_offsets"] = np.arange(track_count, dtype=np.int64) * class_count
    constant_tensors = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]

    label_shape: list[str | int] = ["batch", "time", track_count]
    return onnx.helper.make_graph(
        nodes=[node for stage in stages for node in stage.node],
        name="segmenter",
        inputs=network.input,
        outputs=[
            onnx.helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [*label_shape, class_count]),
            onnx.helper.make_tensor_value_info("labels", onnx.TensorProto.INT64, label_shape),
        ],
        initializer=[tensor for stage in stages for tensor in stage.initializer] + constant_tensors,
    )
