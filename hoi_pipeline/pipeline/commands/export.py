"""`export`: writes a run's model as an ONNX file."""

import json
from pathlib import Path
from typing import Any

import torch

from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from hoi_pipeline.pipeline.workspace.runs import find_run
from hoi_pipeline.pipeline.workspace.workspace import PathLike
from hoi_pipeline.training.folds import load_task
from hoi_pipeline.training.onnx_export import export_onnx
from hoi_pipeline.training.runs.records import list_input_names
from hoi_pipeline.training.runs.storage import Run, describe_default_fold
from hoi_pipeline.training.tasks.segmentation import Segmentation


def export(
    run: PathLike,
    output: PathLike | None = None,
    *,
    fold: int | None = None,
    work: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `output`, or else model.onnx in the run's directory, after verifying it against torch.

    `fold` defaults to the final model, or else the first finished fold.
    `overwrite` permits replacing an existing `output` outside the workspace.
    """
    stored_run = Run.open(find_run(run, work))
    output_path = Path(output or stored_run.directory / "model.onnx")
    check_output_paths([output_path], inputs=[stored_run.directory], overwrite=overwrite, workspace=work)
    selected_fold = stored_run.select_fold(fold)
    if fold is None:
        log.info("%s", describe_default_fold(selected_fold))
    task = load_task(stored_run, selected_fold, torch.device("cpu"))
    onnx_model, max_difference = export_onnx(task)
    schema = task.shape.columns
    background_class = None
    if isinstance(task, Segmentation) and task.gap_class_index >= 0:
        background_class = task.shape.classes[task.gap_class_index]
    model_properties = {
        "task": stored_run.metadata.task,
        "fold": selected_fold,
        "classes": task.shape.classes,
        "background": background_class,
        "tracks": schema.tracks,
        "joints": schema.layout.names,
        "categories": schema.categories,
        "filter_objects": schema.filter_objects,
        "fps": task.shape.fps,
        "inputs": list_input_names(task.settings.model_dump(mode="json")),
        "appearance": stored_run.metadata.appearance,
    }
    for key, value in model_properties.items():
        onnx_model.metadata_props.add(key=key, value=json.dumps(value))
    write_atomically(output_path, onnx_model.SerializeToString())
    input_shapes = {
        graph_input.name: [axis.dim_param or axis.dim_value for axis in graph_input.type.tensor_type.shape.dim]
        for graph_input in onnx_model.graph.input
    }
    return {"path": output_path, "fold": selected_fold, "inputs": input_shapes, "difference": max_difference}
