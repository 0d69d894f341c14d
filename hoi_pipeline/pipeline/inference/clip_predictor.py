"""Applies a model to one prepared clip, as a whole or to each person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hoi_pipeline.features.embeddings.storage import ClipEmbeddings
from hoi_pipeline.features.people import add_appearance, split_people
from hoi_pipeline.features.storage import CachedClip
from hoi_pipeline.pipeline.inference import postprocessing
from hoi_pipeline.pipeline.inference.object_use import find_episodes
from hoi_pipeline.pipeline.inference.results import ActiveObject, ModelOutput, PersonResult
from hoi_pipeline.training.data.pack import Pack
from hoi_pipeline.training.runs.records import FoldResult
from hoi_pipeline.training.tasks.base import Task


@dataclass(frozen=True, slots=True, kw_only=True)
class ClipPredictor:
    """In each method, `model_input` is `clip` in the model's units."""

    task: Task
    fold_result: FoldResult
    top_count: int
    timeline: bool | None
    finds_episodes: bool

    def predict_output(
        self, clip: CachedClip, model_input: CachedClip, is_present: NDArray[np.bool_] | None = None
    ) -> ModelOutput:
        """Samples in which `is_present` is false belong to no segment."""
        pack = Pack.from_clips([model_input], self.task.shape.columns)
        output = postprocessing.predict_clip(
            self.task,
            self.fold_result,
            pack,
            clip,
            top_count=self.top_count,
            timeline=self.timeline,
            is_present=is_present,
        )
        if not (self.finds_episodes and self.task.settings.objects):
            return output
        active_objects = output.active_objects or postprocessing.find_active_objects(self.task, pack, clip)
        return replace(output, episodes=find_episodes(clip, active_objects))

    def predict_people(
        self, clip: CachedClip, model_input: CachedClip, person_embeddings: Sequence[ClipEmbeddings]
    ) -> list[PersonResult]:
        """`person_embeddings` is empty if the model uses no appearance."""
        boundaries = postprocessing.SampleBoundaries.from_clip(clip)
        results = []
        for person in split_people(clip):
            samples = person.samples
            skeleton = model_input.skeleton[samples].select_person(person.person_index)
            person_input = replace(person.clip, skeleton=skeleton, size=model_input.size)
            if person_embeddings:
                person_input = add_appearance(person_input, person_embeddings[person.person_index])
            output = self.predict_output(person.clip, person_input, person.is_present)
            if output.active_objects is not None:
                active_objects: list[ActiveObject | None] = [None] * len(clip.times)
                active_objects[samples] = output.active_objects
                output = replace(output, active_objects=active_objects)
            span = boundaries.get_span(samples.start, samples.stop)
            results.append(PersonResult(person_index=person.person_index, span=span, output=output))
        return results
