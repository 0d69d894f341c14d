"""COCO JSON, in which each image is a frame. The files of a clip's subsets (train, valid, test) are merged."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from hoi_pipeline.data.formats.base import FileSource
from hoi_pipeline.data.formats.objects.clip_names import parse_image_prefix, parse_video_name, strip_export_affixes
from hoi_pipeline.data.formats.objects.frame_indices import assign_frame_indices
from hoi_pipeline.data.formats.objects.relative import RelativeBoxes, compute_point_bounds, compute_rotated_bounds
from hoi_pipeline.data.formats.objects.rows import BoxRow, build_boxes_from_rows
from hoi_pipeline.data.io.files import ROBOFLOW_SUFFIX, parse_frame_number, read_json
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.notes import report_unused
from hoi_pipeline.data.structures.boxes import Boxes
from hoi_pipeline.errors import InputError

_FORMAT_NAME = "COCO JSON"


class _Image(NamedTuple):
    """`fields` is the entry of `images`, and `name` its file name before export."""

    fields: dict[str, Any]
    name: str
    annotations: list[dict[str, Any]]
    category_names: dict[Any, str]


def _read_images(path: Path) -> list[_Image]:
    content = read_json(path)
    entries = content[:1] if isinstance(content, list) else [content]
    if not all(isinstance(entry, dict) and entry.keys() & {"images", "image_id"} for entry in entries):
        raise InputError(
            f"{path} is JSON in an unsupported box format: it has neither `images` nor `image_id`. "
            "Export COCO JSON, or Label Studio's JSON with video rectangles."
        )
    with translate_parse_errors(path, _FORMAT_NAME):
        if isinstance(content, list):  # COCO's results format: annotations only
            image_ids = dict.fromkeys(annotation["image_id"] for annotation in content)
            content = {"annotations": content, "images": [{"id": image_id} for image_id in image_ids]}
        category_names = {category["id"]: str(category["name"]) for category in content.get("categories", ())}
        names = strip_export_affixes([str(fields.get("file_name", fields["id"])) for fields in content["images"]])
        images = {
            fields["id"]: _Image(fields, name, [], category_names)
            for fields, name in zip(content["images"], names, strict=True)
        }
        for annotation in content["annotations"]:
            images[annotation["image_id"]].annotations.append(annotation.get("attributes", {}) | annotation)
    return list(images.values())


def list_video_names(path: Path) -> list[str]:
    """Return the distinct video names with which the image names in `path` start."""
    return sorted({prefix for image in _read_images(path) if (prefix := parse_image_prefix(image.name))})


def _select_images(source: FileSource, images: list[_Image]) -> list[_Image]:
    """Return the images that are named after the clip, or all if none is."""
    clip_name = parse_video_name(source.clip_id or "")
    selected_images = [image for image in images if clip_name and parse_image_prefix(image.name) == clip_name]
    # No other clip reads a file that is named after this one.
    if 0 < len(selected_images) < len(images) and clip_name in (source.path.stem, *source.path.parts[-3:]):
        report_unused(source.path, "Images that are named after another video than the file's clip are not used.")
    return selected_images or images


def _parse_image_number(image: _Image) -> int:
    return parse_frame_number(image.fields.get("frame_id", image.fields.get("frame_index", image.name)))


def _parse_bounds(annotation: dict[str, Any]) -> ArrayLike | None:
    if annotation.get("bbox"):
        left, top, width, height = map(float, annotation["bbox"])
        box = (left, top, left + width, top + height)
        # CVAT stores the unrotated box and a `rotation` attribute.
        rotation = annotation.get("rotation")
        return compute_rotated_bounds(box, rotation) if rotation and isinstance(rotation, int | float) else box
    polygons = annotation.get("segmentation")
    if polygons and isinstance(polygons, list):
        return compute_point_bounds([coordinate for polygon in polygons for coordinate in polygon])
    return None


def _find_roboflow_size(images: Sequence[_Image]) -> tuple[int, int] | None:
    """Return the common size of images exported by Roboflow, whose default preprocessing stretches them."""
    if not all(ROBOFLOW_SUFFIX.search(str(image.fields.get("file_name"))) for image in images):
        return None
    sizes = {(int(image.fields.get("width", 0)), int(image.fields.get("height", 0))) for image in images}
    return next((size for size in sizes if len(sizes) == 1 and min(size) > 1), None)


def read_coco(source: FileSource) -> Boxes:
    images = _select_images(source, [image for path in source.paths for image in _read_images(path)])
    with translate_parse_errors(source.path, _FORMAT_NAME):
        frame_indices = assign_frame_indices(dict(enumerate(map(_parse_image_number, images))), source.frame_count)
        rows = []
        for image_index, image in enumerate(images):
            for annotation in image.annotations:
                category_id = annotation["category_id"]
                category = image.category_names[category_id] if image.category_names else f"class {category_id}"
                if annotation.get("keypoints"):
                    report_unused(source.path, "`keypoints` are not used, because poses are read only from poses/.")
                bounds = _parse_bounds(annotation)
                if bounds is None:
                    report_unused(source.path, f"Annotations of {category!r} with no `bbox` or polygon are not used.")
                    continue
                object_track_id = annotation.get("track_id", annotation.get("instance_id"))
                score = annotation.get("score", 1)
                rows.append(BoxRow(frame_indices[image_index], bounds, category, object_track_id, score))
        boxes = build_boxes_from_rows(source.path, rows)
        image_size = _find_roboflow_size(images)
    return RelativeBoxes.from_boxes(boxes, image_size) if image_size else boxes
