"""SYSU 3D Human-Object Interaction."""

import re
from pathlib import Path

import numpy as np

from hoi_pipeline.configs.layout import load_packaged_layout
from hoi_pipeline.data.dataset import Catalog, Clip, Dataset, Fold, split_clips
from hoi_pipeline.data.formats.matlab import read_matrix
from hoi_pipeline.data.io.files import hash_values
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.errors import InputError

ACTIONS = (
    *("drinking", "pouring", "calling phone", "playing phone", "wearing backpacks", "packing backpacks"),
    *("sitting chair", "moving chair", "taking out wallet", "taking from wallet", "mopping", "sweeping"),
)
FOLD_COUNT = 30


class Sysu(Dataset):
    download_instructions = (
        "Request it at https://www.isee-ai.cn/~hujianfang/ProjectJOULE.html and unpack it as "
        "SYSU3DAction/3DvideoNorm/<subject>/video<1-12>/."
    )

    def scan(self) -> Catalog:
        patterns = [f"{prefix}[!.]*/video*/sklWorld.mat" for prefix in ("", "3DvideoNorm/", "*/3DvideoNorm/")]
        clips = [
            Clip(
                id=f"{path.parts[-3]}/{path.parent.name}",
                label=ACTIONS[int(match[1]) - 1],
                subject=path.parts[-3],
                size=(640, 480),
                video=path.with_name("rgb") if path.with_name("rgb").is_dir() else None,
                poses=tuple(file for file in (path, path.with_name("sklImage.mat")) if file.exists()),
            )
            for pattern in patterns
            for path in sorted(self.root.glob(pattern))
            if (match := re.fullmatch(r"video(0?[1-9]|1[012])", path.parent.name))
        ]
        if not clips:
            raise self.build_missing_data_error("<subject>/video<N>/sklWorld.mat files")
        protocols = {
            "cross-subject": [_build_cross_subject_fold(clips, seed) for seed in range(FOLD_COUNT)],
            "same-subject": [_build_same_subject_fold(clips, seed) for seed in range(FOLD_COUNT)],
        }
        return Catalog(clips=clips, protocols=protocols, classes=ACTIONS)

    def read_skeleton(self, clip: Clip) -> Skeleton:
        joints = _read_joints(clip.poses[0], "SW", 3)
        pixels = _read_joints(clip.poses[1], "S", 2) if len(clip.poses) > 1 else None
        if pixels is not None and len(pixels) != len(joints):
            raise InputError(
                f"{clip.poses[1]} has {len(pixels)} frames, but sklWorld.mat {len(joints)}. Extract them again."
            )
        # Images and skeletons are paired by index, and their counts may differ slightly.
        return Skeleton.measured(
            joints, load_packaged_layout("kinect-v1"), units="m", pixels=pixels, paired_by_index=True
        )


def _read_joints(path: Path, variable_name: str, dimension_count: int) -> np.ndarray:
    matrix = read_matrix(path, variable_name)
    if matrix.ndim != 3 or len(matrix) != 20 or matrix.shape[1] < dimension_count:
        raise InputError(f"{path} has shape {matrix.shape}, expected 20 x {dimension_count} x T. Extract it again.")
    return matrix[:, :dimension_count].transpose(2, 0, 1)[:, None]


def _select_half(names: set[str], seed: int) -> set[str]:
    """Select half of `names` by hash order, which is independent of any library's random number generator."""
    return set(sorted(names, key=lambda name: hash_values(seed, name))[: len(names) // 2])


def _build_cross_subject_fold(clips: list[Clip], seed: int) -> Fold:
    test_subjects = _select_half({str(clip.subject) for clip in clips}, seed)
    return split_clips(clips, lambda clip: clip.subject in test_subjects)


def _build_same_subject_fold(clips: list[Clip], seed: int) -> Fold:
    subjects = {clip.subject for clip in clips}
    test_ids = {
        name
        for subject in subjects
        for name in _select_half({clip.id for clip in clips if clip.subject == subject}, seed)
    }
    return split_clips(clips, lambda clip: clip.id in test_ids)
