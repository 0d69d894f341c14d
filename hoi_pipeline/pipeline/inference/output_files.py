"""Checks and writes the files of one `predict` call."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hoi_pipeline.data.io.files import write_atomically
from hoi_pipeline.pipeline.execution.progress import log
from hoi_pipeline.pipeline.inference import drafts, writers
from hoi_pipeline.pipeline.inference.ms_tcn_output import MsTcnOutput
from hoi_pipeline.pipeline.inference.results import ClipResult, PredictionResult
from hoi_pipeline.pipeline.inference.summary import TABLE_NAMES, SummaryTable
from hoi_pipeline.pipeline.reporting.tables import format_csv
from hoi_pipeline.pipeline.workspace.outputs import check_output_paths
from hoi_pipeline.pipeline.workspace.workspace import PathLike


def _format_person_id(clip_id: str, person_index: int) -> str:
    return f"{clip_id}-person-{person_index}"


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class OutputFiles:
    """The output options of `predict`.

    Attributes:
        clip_ids: includes failed clips, so that a failure does not rename the other clips' files.
        ms_tcn_output: set if `output` is a directory in MS-TCN's layout.
        draft_paths: the ELAN draft of each clip id that gets one.
        input_paths, overwrite, workspace: as in `check_output_paths`.
    """

    clip_ids: Sequence[str]
    output: Path | None
    ms_tcn_output: MsTcnOutput | None
    render: Path | None
    draft_paths: Mapping[str, Path]
    has_summary: bool
    per_person: bool
    input_paths: Sequence[Path]
    overwrite: bool
    workspace: PathLike | None

    def get_render_path(self, clip_id: str) -> Path:
        assert self.render
        return writers.get_render_path(self.render, clip_id, len(self.clip_ids))

    def _get_table_path(self, table_name: str) -> Path:
        assert self.output
        output = Path(os.path.abspath(self.output))
        base_name = output.name if self.ms_tcn_output else output.stem
        return output.parent / f"{base_name}-{table_name.replace('_', '-')}.csv"

    def _check_paths(self, paths: Sequence[Path]) -> None:
        check_output_paths(paths, inputs=self.input_paths, overwrite=self.overwrite, workspace=self.workspace)

    def check_all_paths(self) -> None:
        paths = list(self.draft_paths.values())
        if self.ms_tcn_output:
            # The other people's files are checked when they are known.
            first_person_ids = [_format_person_id(clip_id, 0) for clip_id in self.clip_ids]
            paths += self.ms_tcn_output.list_paths(first_person_ids if self.per_person else self.clip_ids)
        elif self.output:
            paths += writers.list_output_paths(self.output, self.clip_ids)
        if self.output and self.has_summary:
            paths += map(self._get_table_path, TABLE_NAMES)
        if self.render:
            paths += map(self.get_render_path, self.clip_ids)
        self._check_paths(paths)

    def write_draft(self, clip: ClipResult) -> Path | None:
        """Write the clip's draft if it gets one, unless the file was edited since `check_all_paths`."""
        path = self.draft_paths.get(clip.clip_id)
        if path is None:
            return None
        if drafts.is_edited_draft(path):
            log.warning("%s was edited during the prediction, and is not replaced.", path)
            return None
        writers.write_elan_file(path, clip.to_json())
        return path

    def write_result(self, result: PredictionResult, tables: Mapping[str, SummaryTable]) -> None:
        if not self.output:
            return
        if self.ms_tcn_output:
            self._write_ms_tcn(self.ms_tcn_output, result.clips)
        elif self.output.suffix.lower() == ".eaf":
            for clip in result.clips:
                path = writers.get_output_path(self.output, clip.clip_id, len(self.clip_ids))
                writers.write_elan_file(path, clip.to_json())
        else:
            writers.write_predictions(self.output, result.to_json())
        for name, table in tables.items():
            write_atomically(self._get_table_path(name), format_csv([table.columns, *table.rows]))

    def _write_ms_tcn(self, output: MsTcnOutput, clips: Sequence[ClipResult]) -> None:
        """The format has no people, so each person is a clip of its own."""
        segments = {}
        frame_counts = {}
        for clip in clips:
            for record in writers.list_records(clip.to_json()):
                name = _format_person_id(clip.clip_id, record["person"]) if self.per_person else clip.clip_id
                segments[name] = writers.list_frame_segments(record, clip.end_frame)
                frame_counts[name] = clip.end_frame
        if self.per_person:
            self._check_paths(output.list_paths(list(segments)))
        output.write_files(segments, frame_counts)
