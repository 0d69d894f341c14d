"""Exports a trained model to ONNX: a graph from the cache's arrays to probabilities and, for a segmenter, labels."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir
import torch
from onnx_ir.passes import common as common_passes
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn

from hoi_pipeline.errors import InputError
from hoi_pipeline.features.fields import REGION_COUNT, Axis, FieldGroup, FieldSpec, list_input_fields
from hoi_pipeline.training.data.pack import broadcast_mask
from hoi_pipeline.training.models.appearance import compute_clip_descriptors
from hoi_pipeline.training.models.batch import ClipBatch
from hoi_pipeline.training.onnx_postprocessing import FUSION_INPUT_NAMES, FUSION_OUTPUT_NAMES, build_segmenter_graph
from hoi_pipeline.training.tasks.base import Task
from hoi_pipeline.training.tasks.recognition import Recognition
from hoi_pipeline.training.tasks.segmentation import Segmentation

_MAX_PROBABILITY_DIFFERENCE = 1e-3


def generate_random_batch(task: Task, clip_count: int, frame_count: int) -> ClipBatch:
    """Return a seeded random batch of the task's shapes, with some joints and objects missing."""
    schema = task.shape.columns
    axis_sizes = schema.get_axis_sizes(frame_count, task.shape.people)
    generator = torch.Generator().manual_seed(frame_count)

    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(clip_count, frame_count, *shape, generator=generator)

    body_shape = (task.shape.people, len(schema.layout.names))
    valid = sample_uniform(*body_shape) > 0.05
    top_left_corners = sample_uniform(schema.slots, 2) * 0.7
    pixels = 200 + 20 * sample_uniform(*body_shape, 2) + 200 * sample_uniform(*body_shape, 2)[:, :1]
    pixels = pixels * valid[..., None]
    if schema.dims == 2:
        joints = pixels.clone()
    else:
        depths = 100 * sample_uniform(*body_shape, 1) * valid[..., None]
        joints = torch.cat([pixels, depths], -1) / 200
    bottom_right_corners = top_left_corners + 0.05 + sample_uniform(schema.slots, 2) / 4
    tensors = {
        "joints": joints,
        "valid": valid,
        "times": (torch.arange(frame_count) / task.shape.fps).repeat(clip_count, 1),
        "size": torch.tensor([640.0, 480.0]).repeat(clip_count, 1),
        "pixels": pixels,
        "boxes": torch.cat([top_left_corners, bottom_right_corners], -1),
        "scores": sample_uniform(schema.slots),
        "categories": (sample_uniform(schema.slots) * len(schema.categories)).long(),
        "tracks": torch.arange(schema.slots).repeat(clip_count, frame_count, 1),
        "seen": sample_uniform(schema.slots) > 0.3,
        "joint_scores": valid * torch.linspace(0.1, 1, body_shape[1]),
        "appearance": sample_uniform(REGION_COUNT, schema.embedding_size) - 0.5,
        "appearance_valid": sample_uniform(REGION_COUNT) > 0.2,
    }
    for spec in list_input_fields():
        if spec.name not in tensors:
            values = torch.rand(clip_count, *spec.resolve_shape(axis_sizes), generator=generator)
            tensors[spec.name] = values.to(getattr(torch, spec.dtype))
    return ClipBatch(**tensors)


def _list_graph_inputs(task: Task) -> list[FieldSpec]:
    groups = {FieldGroup.BASE}
    if task.settings.objects:
        groups |= {FieldGroup.PIXELS, FieldGroup.NODES if task.shape.columns.copies else FieldGroup.SLOTS}
    if task.appearance:
        groups.add(FieldGroup.APPEARANCE)
    optional_names = {"joint_scores"} if task.shape.uses_joint_scores else set()
    specs = [spec for spec in list_input_fields() if spec.group in groups]
    return [spec for spec in specs if spec.is_onnx_input or spec.name in optional_names]


def _build_placeholder(spec: FieldSpec, joints: Tensor, valid: Tensor) -> Tensor:
    """Return a value for a field that is not a graph input. Slot, node and embedding axes have size 1."""
    if spec.name == "pixels":
        return joints[..., :2]
    if spec.name == "joint_scores":
        return valid.float()
    joint_axes = (Axis.FRAME, Axis.PERSON, Axis.JOINT, Axis.COORDINATE)
    axis_sizes = dict(zip(joint_axes, joints.shape[1:], strict=True))
    axis_sizes |= {Axis.SLOT: 1, Axis.NODE: 1, Axis.EMBEDDING: 1}
    return joints.new_zeros((joints.shape[0], *spec.resolve_shape(axis_sizes)), dtype=getattr(torch, spec.dtype))


class OnnxExportWrapper(nn.Module):
    """Applies the task's network, with a recognizer's sampling and probes, to the `input_fields` of whole clips."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.network = task.build_export_module() if isinstance(task, Segmentation) else task.network
        self.sampler = task.sampler if isinstance(task, Recognition) else None
        self.phases = task.phases if isinstance(task, Recognition) else []
        self.probes = task.appearance if isinstance(task, Recognition) else None
        self.has_network = task.has_network
        self.needs_person = task.needs_person
        self.class_count = len(task.shape.classes)
        self.input_fields = _list_graph_inputs(task)
        self.input_names = [spec.name for spec in self.input_fields]

    def forward(self, *inputs: Tensor) -> Tensor:
        tensors = dict(zip(self.input_names, inputs, strict=True))
        joints = tensors["joints"]
        valid = tensors["valid"]
        for spec in list_input_fields():
            if spec.name not in tensors:
                tensors[spec.name] = _build_placeholder(spec, joints, valid)
            elif Axis.PERSON in spec.axes and spec.name != "valid":
                tensors[spec.name] = tensors[spec.name] * broadcast_mask(valid, tensors[spec.name])
        batch = ClipBatch(**tensors)
        if self.sampler is None:
            return self.network(batch)
        if self.probes is None:
            return self._average_over_phases(batch)
        probabilities = joints.new_zeros((joints.shape[0], self.class_count))
        is_network_input = valid.flatten(1).any(1)
        if not self.needs_person:
            is_network_input = torch.full_like(is_network_input, self.has_network)
        if self.has_network:
            probabilities = torch.where(is_network_input[:, None], self._average_over_phases(batch), probabilities)
        scores = self.probes.compute_scores(*compute_clip_descriptors(batch.appearance, batch.appearance_valid))
        return self.probes.fuse(probabilities[:, None], scores, is_network_input)[:, 0]

    def _average_over_phases(self, batch: ClipBatch) -> Tensor:
        assert self.sampler
        presence_mask = batch.valid.any(-1)
        if not self.needs_person:
            presence_mask = torch.ones_like(presence_mask)
        samples = [batch.gather_frames(*self.sampler(presence_mask, phase)) for phase in self.phases]
        sample_batch = ClipBatch(*(torch.cat(field) for field in zip(*samples, strict=True)))
        return self.network(sample_batch).unflatten(0, (len(samples), -1)).mean(0)


def _build_example_inputs(
    task: Task, module: OnnxExportWrapper, clip_count: int, frame_count: int
) -> tuple[Tensor, ...]:
    batch = generate_random_batch(task, clip_count, frame_count)
    return tuple(getattr(batch, name) for name in module.input_names)


def _trace_model(task: Task, module: OnnxExportWrapper) -> onnx.ModelProto:
    dynamic_axes = [
        {0: "batch", 1: "time"} if Axis.FRAME in spec.axes else {0: "batch"} for spec in module.input_fields
    ]
    inputs = dict(zip(module.input_names, _build_example_inputs(task, module, 3, 53), strict=True))
    return _trace_module(module, inputs, ["probabilities"], (tuple(dynamic_axes),))


def _trace_fusion(task: Segmentation) -> onnx.GraphProto:
    batch = generate_random_batch(task, 3, 53)
    probabilities = torch.ones(*batch.times.shape, len(task.shape.columns.tracks), len(task.shape.classes))
    tensors = (probabilities, batch.valid, batch.appearance, batch.appearance_valid)
    inputs = dict(zip(FUSION_INPUT_NAMES, tensors, strict=True))
    dynamic_shapes = tuple({0: "batch", 1: "time"} for _ in inputs)
    return _trace_module(task.build_export_fusion().eval(), inputs, FUSION_OUTPUT_NAMES, dynamic_shapes).graph


def _optimize_model(model: onnx_ir.Model) -> None:
    """Apply the exporter's optimizer without its pattern rewriting, which is slow and removes few nodes."""
    common_passes.InlinePass()(model)
    fold_constants(model, onnx_shape_inference=True)
    cleanup_passes = onnx_ir.passes.Sequential(
        common_passes.RemoveUnusedNodesPass(),
        common_passes.RemoveUnusedOpsetsPass(),
        common_passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common_passes.LiftSubgraphInitializersToMainGraphPass(),
        common_passes.DeduplicateInitializersPass(),
        common_passes.CommonSubexpressionEliminationPass(),
        common_passes.OutputFixPass(),
        common_passes.NameFixPass(),
    )
    cleanup_passes(model)


def _trace_module(
    module: nn.Module, inputs: Mapping[str, Tensor], output_names: Sequence[str], dynamic_shapes: tuple[object, ...]
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.onnx.export(
        module,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=output_names,
        dynamic_shapes=dynamic_shapes,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    _optimize_model(program.model)
    model = program.model_proto
    for node in model.graph.node:  # Node metadata contains local source file paths.
        del node.metadata_props[:]
    return model


def _verify_model(model: onnx.ModelProto, task: Task, module: OnnxExportWrapper) -> float:
    """Return the maximum absolute difference between onnxruntime's and torch's probabilities on untraced shapes."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    difference = 0.0
    for clip_count, frame_count in ((1, 9), (2, 130)):
        if isinstance(task, Segmentation):  # `module` computes a single window.
            frame_count = min(frame_count, task.settings.test_window)
        inputs = _build_example_inputs(task, module, clip_count, frame_count)
        input_arrays = {name: tensor.numpy() for name, tensor in zip(module.input_names, inputs, strict=True)}
        outputs = session.run(None, input_arrays)
        probabilities = module(*inputs)
        if isinstance(task, Segmentation) and task.appearance:
            fields = [torch.from_numpy(input_arrays[name]) for name in FUSION_INPUT_NAMES[1:]]
            probabilities, _ = task.build_export_fusion()(probabilities, *fields)
        difference = float(np.maximum(difference, np.abs(outputs[0] - probabilities.numpy()).max()))
        if isinstance(task, Segmentation) and not np.array_equal(outputs[1], list(map(task.decode_labels, outputs[0]))):
            raise InputError("The exported model's `labels` differ from the original's, so it was not written.")
    if not difference < _MAX_PROBABILITY_DIFFERENCE:
        raise InputError(f"The exported model differs from the original by {difference:.2g}, so it was not written.")
    return difference


def export_onnx(task: Task) -> tuple[onnx.ModelProto, float]:
    """Return the verified ONNX model and the maximum difference of its probabilities from torch's."""
    module = OnnxExportWrapper(task).eval()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model = _trace_model(task, module)
        if isinstance(task, Segmentation):
            graph = build_segmenter_graph(
                model.graph,
                test_window=task.settings.test_window,
                track_count=len(task.shape.columns.tracks),
                class_count=len(task.shape.classes),
                transitions=task.network.transitions.numpy() if task.spec.uses_viterbi else None,
                fusion=_trace_fusion(task) if task.appearance else None,
            )
            model.graph.CopyFrom(graph)
        return model, _verify_model(model, task, module)
