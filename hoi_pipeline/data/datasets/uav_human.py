"""UAV-Human."""

import re
from pathlib import Path

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.configs.resources import read_vocabulary
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, split_clips
from hoi_pipeline.data.formats.kinect import read_bodies
from hoi_pipeline.data.io.files import walk_files
from hoi_pipeline.data.structures.pose_detections import PoseDetections
from hoi_pipeline.data.structures.skeleton import Skeleton

V1_TRAINING_SUBJECTS = frozenset(
    {0, 2, *range(5, 9), *range(10, 22), *range(25, 31), *range(32, 41), *range(42, 54), 55, 56, 57, 59}
    | {*range(61, 66), *range(67, 72), 73, *range(76, 91), 98, 100, 102, 103, 105, 106, 110, 111, 112}
    | {*range(114, 119)}
)
V2_TEST_SUBJECTS = frozenset(
    {1, 2, 7, 9, 13, 15, 17, 23, 25, 27, 28, 33, 34, 41, 42, 48, 50, 51, 53, 55, 58, 65, 68, 76, 82, 85, 90}
    | {98, 105, 116}
)
_FILE_NAME = re.compile(r"(P\d{3}S\d\dG\d\dB\d\dH\d\dUC\d{6}LC\d{6}A(\d{3})R\d_\d{8})\.(txt|avi)")


class UavHuman(Dataset):
    download_instructions = (
        "Request it at https://github.com/sutdcv/UAV-Human and unpack the skeletons (*.txt), and the RGB videos "
        "(*.avi) for objects, anywhere below one directory."
    )

    def scan(self) -> Catalog:
        classes = read_vocabulary("uav-human")
        files = {
            (match[1], match[3]): (Path(entry.path), classes[int(match[2])])
            for entry in walk_files(self.root)
            if (match := _FILE_NAME.fullmatch(entry.name)) and int(match[2]) < len(classes)
        }
        clips = [
            Clip(
                id=name,
                label=label,
                subject=name[:4],
                size=(1920, 1080),
                video=files[name, "avi"][0] if (name, "avi") in files else None,
                poses=(path,),
            )
            for (name, extension), (path, label) in sorted(files.items())
            if extension == "txt"
        ]
        if not clips:
            raise self.build_missing_data_error("P...A...R..._*.txt skeleton files")
        protocols = {
            "cross-subject-v1": [split_clips(clips, lambda clip: int(clip.id[1:4]) not in V1_TRAINING_SUBJECTS)],
            "cross-subject-v2": [split_clips(clips, lambda clip: int(clip.id[1:4]) in V2_TEST_SUBJECTS)],
        }
        return Catalog(clips=clips, protocols=protocols, classes=classes)

    def read_skeleton(self, clip: Clip) -> Skeleton:
        bodies = read_bodies(clip.poses[0], joint_count=17, columns=(0, 1))
        # Every body has the id 000, so people are associated across frames by position.
        detections = PoseDetections(
            source=clip.poses[0], frame_count=bodies.frame_count, frame=bodies.frame, joints=bodies.values
        )
        return detections.to_skeleton(load_packaged_layout("coco-17"))
