"""The stored state of the `detect` stage, and how command options update it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from hoi_pipeline.configs.stages import BLAZEPOSE, MODEL_SETTINGS, NO_MODEL, SPEED_SETTINGS, VITPOSE, DetectorSettings
from hoi_pipeline.data.io.files import hash_content, hash_values
from hoi_pipeline.detection.detector import MissingPromptsError
from hoi_pipeline.detection.detectors import BUILT_IN_DETECTORS
from hoi_pipeline.detection.pose import get_estimator_revision, is_blazepose_name
from hoi_pipeline.detection.provenance import DetectionProvenance, SpeedSelection, strip_model_directories
from hoi_pipeline.errors import InputError, format_truncated_list
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.stages import detect_worker
from hoi_pipeline.pipeline.stages.pose import compute_pose_fingerprint
from hoi_pipeline.pipeline.stages.prompts import is_deleted_prior, read_prompts, resolve_prior_name
from hoi_pipeline.pipeline.workspace.metadata_cache import FileMetadataCache
from hoi_pipeline.pipeline.workspace.workspace import PathLike, Workspace


def describe_box_method(settings: DetectorSettings, weights_hash: str | None) -> dict[str, Any]:
    """Return the fingerprint terms of the boxes. `weights_hash` replaces the detector's name, which may be a path."""
    return settings.model_dump(exclude=set(MODEL_SETTINGS), exclude_defaults=True) | {"weights": weights_hash}


@dataclass(frozen=True, kw_only=True)
class DetectState:
    """The content of `settings/detections.json`.

    Attributes:
        weights_hash: of the detector; None until it has been loaded.
        pose_hash: of the pose model; None without one.
        pose_revision: of the estimator. It is stored, so that older poses stay current until `detect` runs.
        file_hashes: the content hash of each of `MODEL_SETTINGS` that is a path.
        skips_detector: `--detector none` is in effect. The other fields still describe any stored detections.
        skips_poses: `--pose-model none` is in effect.
        prior: the `--prior` that the prompts of a zero-shot detector come from. None is the dataset's.
    """

    settings: DetectorSettings
    weights_hash: str | None = None
    pose_hash: str | None = None
    pose_revision: int = 1
    vocabulary: tuple[str, ...] = ()
    file_hashes: Mapping[str, str | None] = field(default_factory=dict)
    speed_selection: SpeedSelection | None = None
    skips_detector: bool = False
    skips_poses: bool = False
    prior: str | None = None

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        stored = workspace.load_state(workspace.detections_stage_name)
        return cls(
            settings=DetectorSettings.parse(stored.get("settings", {})),
            weights_hash=stored.get("weights_hash"),
            pose_hash=stored.get("pose_hash"),
            pose_revision=stored.get("pose_revision", 1),
            vocabulary=tuple(stored.get("vocabulary", ())),
            file_hashes=dict(zip(MODEL_SETTINGS, stored.get("files", ()), strict=False)),
            speed_selection=SpeedSelection.from_json(stored.get("chosen_by")),
            skips_detector=stored.get("skips_detector", False),
            skips_poses=stored.get("skips_poses", False),
            prior=stored.get("prior"),
        )

    def save(self, workspace: Workspace) -> None:
        stored = {
            "settings": self.settings.model_dump(),
            "vocabulary": list(self.vocabulary),
            "weights_hash": self.weights_hash,
            "pose_hash": self.pose_hash,
            "files": [self.file_hashes.get(key) for key in MODEL_SETTINGS],
            "chosen_by": self.speed_selection and self.speed_selection.to_json(),
        }
        if self.pose_revision != 1:
            stored["pose_revision"] = self.pose_revision
        optional_values = {"skips_detector": self.skips_detector, "skips_poses": self.skips_poses, "prior": self.prior}
        stored |= {key: value for key, value in optional_values.items() if value}
        workspace.save_state(workspace.detections_stage_name, stored)

    @functools.cached_property
    def box_method(self) -> dict[str, Any]:
        """The fingerprint terms of the boxes."""
        return describe_box_method(self.settings, self.weights_hash)

    @functools.cached_property
    def pose_fingerprint(self) -> str | None:
        return compute_pose_fingerprint(self.pose_hash, self.pose_revision) if self.pose_hash else None

    @property
    def method(self) -> dict[str, Any]:
        """The fingerprint terms of the whole file: boxes and poses."""
        return self.box_method | ({"poses": self.pose_fingerprint} if self.pose_fingerprint else {})

    @functools.cached_property
    def box_method_hash(self) -> str:
        return hash_values(self.box_method)

    @functools.cached_property
    def method_hash(self) -> str:
        return hash_values(self.method)

    @property
    def provenance(self) -> DetectionProvenance:
        portable_settings = strip_model_directories(self.settings)
        local_keys = (key for key in MODEL_SETTINGS if getattr(portable_settings, key) != getattr(self.settings, key))
        return DetectionProvenance(
            settings=portable_settings,
            local_keys=tuple(local_keys),
            weights_hash=self.weights_hash,
            pose_hash=self.pose_hash,
            pose_revision=self.pose_revision,
            speed_selection=self.speed_selection,
        )


class ResolvedOptions(NamedTuple):
    """`unset_keys` names the speed settings that autotuning has yet to select."""

    state: DetectState
    unset_keys: list[str]


def check_videos_exist(workspace: Workspace) -> None:
    """Raise `InputError` if `workspace` has neither detections nor videos."""
    detections_directory = workspace.directory / workspace.detections_stage_name
    if not detections_directory.exists() and not any(clip.video for clip in workspace.catalog.clips):
        raise InputError(
            f"{workspace.dataset.root} has no videos. Add them, or skip detection: `build-cache --objects none` "
            "uses skeletons alone."
        )


def is_no_model(name: PathLike | None) -> bool:
    """Return whether the value of `--detector` or `--pose-model` disables the model."""
    return name is not None and str(name).strip().lower() == NO_MODEL


def _resolve_model_name(key: str, value: PathLike) -> str:
    """Return a built-in name or hub id unchanged, and an existing path as an absolute path."""
    if key == "pose_model" and is_blazepose_name(str(value)):
        return BLAZEPOSE
    path = Path(value)
    return str(path.resolve() if path.exists() and str(path) not in BUILT_IN_DETECTORS else value)


def _choose_default_pose_model(device: str, has_gpu: bool | None) -> str:
    if has_gpu is None:
        from hoi_pipeline.devices import select_device

        has_gpu = select_device(device).type != "cpu"
    if has_gpu:
        return VITPOSE
    log.warning(
        "No GPU is in use, so this workspace's pose model is BlazePose. For ViTPose, which is slow on a CPU, "
        "pass --pose-model %s.",
        VITPOSE,
    )
    return BLAZEPOSE


def _merge_settings(
    workspace: Workspace, state: DetectState, options: Mapping[str, Any], device: str, has_gpu: bool | None
) -> DetectorSettings:
    settings = state.settings
    overrides = {key: value for key, value in options.items() if value is not None}
    overrides |= {key: _resolve_model_name(key, overrides[key]) for key in MODEL_SETTINGS if key in overrides}
    if overrides.get("detector", settings.detector) != settings.detector:
        settings = settings.with_defaults(["weights"])
    if state.skips_poses:
        overrides.pop("pose_model", None)
        settings = settings.with_defaults(["pose_model"])
    elif workspace.catalog.needs_poses:
        if not overrides.get("pose_model") and not settings.pose_model:
            overrides["pose_model"] = _choose_default_pose_model(device, has_gpu)
    elif overrides.get("pose_model"):
        raise InputError(f"{workspace.dataset.root} has poses of its own. Omit --pose-model, or remove poses/.")
    return settings.with_values(**overrides)


def _update_prompts(workspace: Workspace, state: DetectState, prior: PathLike | None) -> DetectState:
    """Return `state` with the prompts of `prior`, or else of the stored prior or the dataset's."""
    selected_prior = state.prior if prior is None else resolve_prior_name(prior)
    prior_name = selected_prior or workspace.dataset.get_prior()
    is_prior_removed = prior is None and (prior_name == "none" or is_deleted_prior(prior_name))
    if is_prior_removed and state.settings.prompts:  # Finished detections stay current without the file.
        return state
    prompts = read_prompts(prior_name, state.settings.detector)
    return replace(state, settings=state.settings.with_values(prompts=prompts), prior=selected_prior)


def _load_new_detector(workspace: Workspace, state: DetectState, prior: PathLike | None, device: str) -> DetectState:
    """Return `state` with the detector's weights hash and vocabulary, and with prompts only if it requires them."""
    detect_worker.get_cached_detector.cache_clear()
    try:
        settings = state.settings.with_defaults(["prompts"])
        detector = detect_worker.get_detector(settings, device)
        state = replace(state, settings=settings, prior=None)
    except MissingPromptsError:
        state = _update_prompts(workspace, state, prior)
        detector = detect_worker.get_detector(state.settings, device)
    return replace(state, weights_hash=detector.weights_hash, vocabulary=detector.vocabulary)


def _update_models(
    workspace: Workspace,
    previous: DetectState,
    settings: DetectorSettings,
    prior: PathLike | None,
    file_cache: FileMetadataCache,
    device: str,
) -> DetectState:
    """Return the state with `settings`. A model is loaded, to hash its weights, only if its name or file changed."""
    file_hashes = {}
    changed_keys = set()
    for key in MODEL_SETTINGS:
        name = getattr(settings, key)
        file_hash = file_cache.get(name, hash_content) if name and Path(name).is_absolute() else None
        previous_hash = previous.file_hashes.get(key, file_hash)
        # A deleted file is not a change, so finished detections stay current without it.
        if name != getattr(previous.settings, key) or file_hash not in (None, previous_hash):
            changed_keys.add(key)
        file_hashes[key] = file_hash or previous_hash
    state = replace(previous, settings=settings, file_hashes=file_hashes)
    if not settings.pose_model:
        state = replace(state, pose_hash=None)
    elif previous.pose_hash is None or "pose_model" in changed_keys:
        detect_worker.get_cached_estimator.cache_clear()
        state = replace(state, pose_hash=detect_worker.get_cached_estimator(settings.pose_model, device).weights_hash)
    if previous.weights_hash is None or changed_keys & {"detector", "weights"}:
        return _load_new_detector(workspace, state, prior, device)
    if settings.prompts:
        state = _update_prompts(workspace, state, prior)
        if state.settings.prompts != settings.prompts:
            state = replace(state, vocabulary=detect_worker.get_detector(state.settings, device).vocabulary)
    return state


def update_skipped_models(workspace: Workspace, state: DetectState, options: Mapping[str, Any]) -> DetectState:
    """Apply `--detector none` and `--pose-model none`. Each stays in effect until that option names a model."""
    detector = options.get("detector")
    pose_model = options.get("pose_model")
    if detector is not None:
        state = replace(state, skips_detector=is_no_model(detector))
    if is_no_model(pose_model) and not workspace.catalog.needs_poses:
        raise InputError(
            f"{workspace.dataset.root} has poses of its own. Omit --pose-model, and train with skeleton=false to "
            "ignore them."
        )
    if not state.skips_detector:
        return state if pose_model is None else replace(state, skips_poses=is_no_model(pose_model))
    if pose_model is not None and not is_no_model(pose_model):
        raise InputError(
            f"--pose-model {pose_model} needs person boxes, but the detector is none. Pass a --detector, or "
            "--pose-model none."
        )
    return state


def _select_pose_revision(workspace: Workspace, previous: DetectState, state: DetectState) -> int:
    """Return the estimator's current revision, unless that would make poses stale that cannot be estimated again."""
    revision = get_estimator_revision(state.settings.pose_model)
    if revision == previous.pose_revision or state.pose_hash != previous.pose_hash:
        return revision
    missing_inputs = [clip.id for clip in workspace.catalog.clips if not (clip.video and clip.video.exists())]
    model_path = Path(state.settings.pose_model or "")
    if model_path.is_absolute() and not model_path.exists():
        missing_inputs.append(str(model_path))
    if not missing_inputs:
        return revision
    log.warning(
        "The stored poses are from an earlier release, and are kept. To estimate them again, restore: %s.",
        format_truncated_list(missing_inputs),
    )
    return previous.pose_revision


def resolve_options(
    workspace: Workspace,
    previous: DetectState,
    file_cache: FileMetadataCache,
    device: str,
    *,
    exact: bool = False,
    has_gpu: bool | None = None,
    prior: PathLike | None = None,
    **options: Any,
) -> ResolvedOptions:
    """Apply the `options` that are not None to `previous`. A new detector inherits no speed settings.

    `has_gpu` selects the default pose model when detection will run on another machine; None inspects `device`.
    """
    previous = update_skipped_models(workspace, previous, options)
    if previous.skips_detector:
        return ResolvedOptions(previous, [])
    settings = _merge_settings(workspace, previous, options, device, has_gpu)
    state = _update_models(workspace, previous, settings, prior, file_cache, device)
    state = replace(state, pose_revision=_select_pose_revision(workspace, previous, state))
    if exact or any(options.get(key) not in (None, getattr(previous.settings, key)) for key in SPEED_SETTINGS):
        state = replace(state, speed_selection=SpeedSelection("user"))
    if not exact and state.weights_hash == previous.weights_hash:
        return ResolvedOptions(state, [])
    unset_keys = [key for key in SPEED_SETTINGS if options.get(key) is None]
    state = replace(state, settings=state.settings.with_defaults(unset_keys))
    return ResolvedOptions(state, [] if exact else unset_keys)
