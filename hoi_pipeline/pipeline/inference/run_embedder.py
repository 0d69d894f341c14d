"""Runs the backbone of a trained run on a new video."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hoi_pipeline.data.dataset import Clip
from hoi_pipeline.data.io.video import Timeline
from hoi_pipeline.data.structures.skeleton import Skeleton
from hoi_pipeline.detection.storage import Detections
from hoi_pipeline.features.embeddings.storage import ClipEmbeddings
from hoi_pipeline.pipeline.inference.stored_outputs import StoredOutputs
from hoi_pipeline.pipeline.stages import embed
from hoi_pipeline.pipeline.workspace.runs import load_run_stage_state
from hoi_pipeline.training.runs.storage import Run

if TYPE_CHECKING:
    from hoi_pipeline.features.embeddings.backbone import Backbone


@dataclass(frozen=True)
class RunEmbedder:
    """Requires a run that uses appearance. `backbone` is the location of its weights that the user passed."""

    run: Run
    device: str
    backbone: str | None
    stored_outputs: StoredOutputs

    def _find_local_backbone(self) -> str | None:
        """A run stores a backbone directory by name only. Its path comes from the settings of the run's workspace."""
        path = load_run_stage_state(self.run, embed.STAGE_NAME).get("backbone")
        return path if path and Path(path).is_dir() else None

    def _get_backbone_location(self) -> str | None:
        provenance = self.run.metadata.appearance
        assert provenance
        return self.backbone or (self._find_local_backbone() if provenance["local"] else None)

    def load_backbone(self) -> "Backbone":
        provenance = self.run.metadata.appearance
        assert provenance
        return embed.load_run_backbone(provenance, self.device, self._get_backbone_location())

    def embed_people(
        self, clip: Clip, skeleton: Skeleton, detections: Detections | None, timeline: Timeline
    ) -> list[ClipEmbeddings]:
        """Return the embeddings of each person in `skeleton`, which is from the clip's pose files or `detections`."""
        # These modules import OpenCV.
        from hoi_pipeline.features.embeddings.extraction import extract_embeddings
        from hoi_pipeline.features.embeddings.people import PersonLocators

        backbone = self.load_backbone()
        locators = PersonLocators(clip, skeleton, detections, timeline)
        return [
            extract_embeddings(
                backbone, clip, timeline, None, None, locate_actor=partial(locators.locate_person, person_index)
            )
            for person_index in range(skeleton.valid.shape[1])
        ]

    def embed_clip(self, clip: Clip, skeleton: Skeleton | None, detections: Detections | None) -> ClipEmbeddings:
        """Locate the actor as `embed` does: by the clip's pose files if it has any, and otherwise by `detections`."""
        uses_detections = detections is not None and not clip.poses
        if embeddings := self.stored_outputs.find_embeddings(clip, uses_detections=uses_detections):
            return embeddings
        provenance = self.run.metadata.appearance
        assert provenance
        backbone = self._get_backbone_location()
        if clip.poses:
            return embed.embed_video(provenance, clip, skeleton, None, self.device, backbone)
        return embed.embed_video(provenance, clip, None, detections, self.device, backbone)
