"""J-HMDB."""

import re
from pathlib import Path

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.configs.resources import read_text
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, Fold
from hoi_pipeline.data.formats.matlab import read_matrix
from hoi_pipeline.data.io.files import list_visible_entries
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.errors import InputError


class Jhmdb(Dataset):
    download_instructions = (
        "Download the videos, joint positions and splits from http://jhmdb.is.tue.mpg.de and unpack them side "
        "by side as ReCompress_Videos/, joint_positions/ and splits/."
    )

    def scan(self) -> Catalog:
        clips = []
        for class_directory in list_visible_entries(self.root / "joint_positions"):
            for entry in list_visible_entries(class_directory.path):
                video = self.root / "ReCompress_Videos" / class_directory.name / f"{entry.name}.avi"
                clips.append(
                    Clip(
                        id=entry.name,
                        label=class_directory.name,
                        # HMDB51 names a clip <source video>_<action>_<tags>.
                        group=entry.name.rpartition(f"_{class_directory.name}_")[0] or None,
                        size=(320, 240),
                        fps=30,
                        video=video if video.exists() else None,
                        poses=(Path(entry.path, "joint_positions.mat"),),
                    )
                )
        if not clips:
            raise self.build_missing_data_error("joint_positions/<class>/<clip>/ directories")
        clip_ids = {clip.id for clip in clips}
        return Catalog(
            clips=clips, protocols={"splits": [self._read_fold(split_number, clip_ids) for split_number in (1, 2, 3)]}
        )

    def _read_fold(self, split_number: int, clip_ids: set[str]) -> Fold:
        files = sorted((self.root / "splits").glob(f"[!.]*_test_split{split_number}.txt"))
        if not files:
            raise self.build_missing_data_error(f"splits/<class>_test_split{split_number}.txt files")
        rows = [row for file in files for row in re.findall(r"(?m)^(.+)\.avi\s+([12])", read_text(file))]
        train_ids = [clip_id for clip_id, flag in rows if flag == "1" and clip_id in clip_ids]
        test_ids = [clip_id for clip_id, flag in rows if flag == "2" and clip_id in clip_ids]
        return Fold(train_ids, test_ids)

    def read_skeleton(self, clip: Clip) -> Skeleton:
        positions = read_matrix(clip.poses[0], "pos_img")
        if positions.shape[:-1] != (2, 15):
            raise InputError(f"{clip.poses[0]} has shape {positions.shape}, expected 2 x 15 x T. Extract it again.")
        # MATLAB counts pixels from 1.
        return Skeleton.measured(positions.T[:, None] - 1, load_packaged_layout("jhmdb"), units="px")
