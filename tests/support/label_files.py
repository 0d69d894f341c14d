"""Label files, and a dataset directory that contains them."""

import json
from pathlib import Path

from hoi_pipeline.data.datasets.directory import DirectoryDataset
from hoi_pipeline.pipeline.inference.writers import write_predictions
from tests.factories import write_file, write_table

SEGMENT_TABLE = "clip,start,end,label\n007,0,10,null\n007,10,25,café au lait\n"


BORIS_AGGREGATED = """Observation id\tSubject\tBehavior\tBehavior type\tStart (s)\tStop (s)\tMedia file name
obs\tAda\tcut\tSTATE\t1.200\t3.000\t/v/a.mp4
obs\tAda\tblink\tPOINT\t2.000\t2.000\t/v/a.mp4
"""


BORIS_TABULAR = """Observation id,obs,,,

Time offset (s),0.0,,,

Time,Media file path,Subject,Behavior,Status
1.200,/v/a.mp4,Ada,cut,START
2.000,/v/a.mp4,Ada,blink,POINT
3.000,/v/a.mp4,Ada,cut,STOP
"""


DATASET_ROOT = Path("own")


SEGMENT_HEADER = "clip,start,end,label\n"


def scan_dataset(files, clip_ids=("a", "b")):
    """Each of `clip_ids` has 100 frames at 10 fps."""
    if clip_ids:
        write_table(DATASET_ROOT / "clips.csv", "clip,frames,fps", [(clip_id, 100, 10) for clip_id in clip_ids])
    for name, text in files.items():
        write_file(DATASET_ROOT / name, text)
    return DirectoryDataset("own", DATASET_ROOT).scan()


def get_segments(catalog):
    assert catalog.problems == []
    return {clip.id: [tuple(segment) for segment in clip.segments] for clip in catalog.clips if clip.segments}


def write_prediction(path, clip_id="a", label="pour", track="action"):
    """Predict `label` for frames 20 to 60 of 100, at 10 fps."""
    segments = [
        {"start": start, "end": end, "start_time": start / 10, "end_time": end / 10}
        | {"label": name, "track": track, "probability": 0.9}
        for start, end, name in ((0, 20, "background"), (20, 60, label), (60, 100, "background"))
    ]
    write_predictions(path, {"clips": [{"clip": clip_id, "video": None, "segments": segments}]})
    return path


def build_activitynet(videos):
    """`videos` gives the subset and the (start, end, label) rows of each name."""
    database = {
        name: {"subset": subset, "annotations": [{"segment": row[:2], "label": row[2]} for row in rows]}
        for name, (subset, rows) in videos.items()
    }
    return json.dumps({"database": database})


def build_timeline_task(url, rows):
    """Build a Label Studio task from (first frame, last frame, label) rows."""
    results = [
        {"type": "timelinelabels", "from_name": "hands"}
        | {"value": {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}}
        for start, end, label in rows
    ]
    return {"data": {"video": url}, "annotations": [{"result": results}]}
