"""The pose estimators. Each is imported only when it is used."""

from hoi_pipeline.configs.stages import BLAZEPOSE
from hoi_pipeline.detection.pose.estimator import PoseEstimator


def is_blazepose_name(name: str) -> bool:
    return name.lower() == BLAZEPOSE


def is_blazepose_model(name: str) -> bool:
    return is_blazepose_name(name) or name.lower().endswith(".tflite")


def get_estimator_revision(name: str | None) -> int:
    """Return the revision of the algorithm around the model `name`. Release 0.2.0 had revision 1 for all models.

    ViTPose keeps revision 1: its poses of 0.2.0, from every frame, would gain nothing from being sampled again.
    """
    return 3 if name and is_blazepose_model(name) else 1


def load_estimator(name: str, device: str = "auto") -> PoseEstimator:
    if is_blazepose_model(name):
        from hoi_pipeline.detection.pose.blazepose import BlazePose

        return BlazePose(None if is_blazepose_name(name) else name)
    from hoi_pipeline.detection.pose.hub import HubEstimator

    return HubEstimator(name, device)
