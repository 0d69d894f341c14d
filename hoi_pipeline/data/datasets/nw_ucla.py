"""Northwestern-UCLA Multiview Action 3D: the original download, or the JSON skeletons in common use."""

import re
from pathlib import Path

import numpy as np

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, split_clips
from hoi_pipeline.data.io.files import get_natural_sort_key, list_visible_entries, read_json, walk_files
from hoi_pipeline.data.io.parse_errors import translate_parse_errors
from hoi_pipeline.data.structures.skeleton import Skeleton

ACTIONS = {
    "01": "pick up with one hand",
    "02": "pick up with two hands",
    "03": "drop trash",
    "04": "walk around",
    "05": "sit down",
    "06": "stand up",
    "08": "donning",
    "09": "doffing",
    "11": "throw",
    "12": "carry",
}
_CLIP_ID = re.compile(r"a(\d\d)_s(\d\d)_e\d\d_v(\d\d)")
_FRAME_FILE_NAME = re.compile(r"frame_(\d+)_tc_\d+_(rgb\.jpg|skeletons\.txt)")


class NwUcla(Dataset):
    download_instructions = (
        "Unpack multiview_action/ from https://wangjiangb.github.io/my_data.html, or, for skeletons alone, "
        "all_sqe/ as linked from https://github.com/Uason-Chen/CTR-GCN."
    )

    def scan(self) -> Catalog:
        view_directories = [*self.root.glob("view_[123]"), *self.root.glob("multiview_action/view_[123]")]
        clip_paths = {
            f"{entry.name}_v0{view_directory.name[-1]}": Path(entry.path)
            for view_directory in view_directories
            for entry in list_visible_entries(view_directory)
            if entry.is_dir()
        }
        has_frames = bool(clip_paths)
        clip_paths = clip_paths or {
            entry.name.removesuffix(".json"): Path(entry.path)
            for entry in walk_files(self.root)
            if entry.name.endswith(".json")
        }
        clips = [
            Clip(
                id=name,
                label=ACTIONS[match[1]],
                subject=f"s{match[2]}",
                view=f"v{match[3]}",
                size=(640, 480),
                video=path if has_frames else None,
                poses=(path,),
            )
            for name, path in sorted(clip_paths.items())
            if (match := _CLIP_ID.fullmatch(name)) and match[1] in ACTIONS
        ]
        if not clips:
            raise self.build_missing_data_error("all_sqe/*.json files or view_N/ directories")
        protocols = {"cross-view": [split_clips(clips, lambda clip: clip.view == "v03")]}
        return Catalog(clips=clips, protocols=protocols, classes=tuple(ACTIONS.values()))

    def read_skeleton(self, clip: Clip) -> Skeleton:
        path = clip.poses[0]
        layout = load_packaged_layout("kinect-v1")
        if clip.video is None:
            with translate_parse_errors(path, "an NW-UCLA skeleton file"):
                joints = np.array(read_json(path)["skeletons"], np.float32)
                return Skeleton.measured(joints.reshape(len(joints), 1, 20, 3), layout, units="m")
        # Files are paired by frame number, because an image and its skeleton have different timecodes.
        files = {
            (match[1], match[2]): entry.path
            for entry in list_visible_entries(path)
            if (match := _FRAME_FILE_NAME.fullmatch(entry.name))
        }
        frame_numbers = sorted(
            (frame_number for frame_number, suffix in files if suffix == "rgb.jpg"), key=get_natural_sort_key
        )
        joints = np.zeros((len(frame_numbers), 1, 20, 3), np.float32)
        for frame_index, frame_number in enumerate(frame_numbers):
            if file := files.get((frame_number, "skeletons.txt")):
                joints[frame_index] = _read_nearest_body(Path(file))
        with np.errstate(all="ignore"):
            # Nominal Kinect optics; the download has no calibration.
            pixels = np.array([320, 240]) + np.array([525, -525]) * joints[..., :2] / joints[..., 2:]
        return Skeleton.measured(joints, layout, units="m", pixels=pixels)


def _read_nearest_body(path: Path) -> np.ndarray:
    with translate_parse_errors(path, "an NW-UCLA skeleton file"):
        rows = [line.split(",")[:3] for line in read_text(path).splitlines() if "," in line]
        bodies = np.array(rows, np.float32).reshape(-1, 20, 3)
    bodies = bodies[np.nan_to_num(bodies).any((1, 2))]
    return bodies[bodies[:, :, 2].mean(1).argmin()] if len(bodies) else np.zeros((20, 3))
