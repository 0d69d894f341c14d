"""Imports OpenCV, and translates the import error of a headless machine into a DetectorError."""

from hoi_pipeline.detection.detector import DetectorError

try:
    import cv2
except ImportError as error:
    # mmcv and mmengine ask pip for the desktop build, which overwrites the headless one.
    raise DetectorError(
        f"OpenCV does not load ({error}). Run: pip install --force-reinstall --no-deps opencv-python-headless"
    ) from error

__all__ = ["cv2"]
