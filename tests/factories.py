"""Builders of small synthetic inputs."""

import json
from fractions import Fraction

import av
import numpy as np

QUICK_SETTINGS = ("epochs=2", "members=2", "width=16")


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_table(path, header, rows):
    return write_file(path, "\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))


def write_video(path, images, *, codec="libx264", times=None, rotation=0, fps=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=fps)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        if codec == "libx264":
            stream.options = {"crf": "12", "preset": "ultrafast"}
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(1000 * times[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def generate_noise_images(frames, height=48, width=64, seed=0):
    return np.random.default_rng(seed).integers(0, 255, (frames, height, width, 3), np.uint8)


def generate_body(joints, x=300.0, y=200.0, size=100.0):
    """Return deterministic joints (V, 2) of a body that is taller than wide."""
    return np.random.default_rng(joints).uniform(-1, 1, (joints, 2)) * (0.2 * size, 0.5 * size) + (x, y)


def format_kinect_text(frames, newline="\n"):
    """`frames` holds a list of (id, values) for each frame, where values are (V, 12) or their first columns."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for body_id, values in bodies:
            lines += [f"{body_id} 0 1 1 1 1 0 0.03 -0.1 2", str(len(values))]
            lines += [" ".join(f"{v:.7g}" for v in row) for row in np.pad(values, [(0, 0), (0, 12 - values.shape[1])])]
    return newline.join([*lines, ""])


def generate_kinect_body(time=0.0, x=0.0, sway=0.1):
    coordinates_2d = generate_body(25, x, 0, 1.6)
    coordinates_2d[:12, 0] += sway * np.sin(time)
    return np.column_stack(
        [coordinates_2d, np.full(25, 3.0), np.full((25, 2), 200), coordinates_2d * (20, -20) + (48, 27)]
    )


def write_ntu_dataset(root, actions=(1, 2), frames=4):
    for performer, camera in ((1, 1), (2, 2), (3, 3)):
        for action in actions:
            name = f"S001C00{camera}P00{performer}R001A{action:03}"
            text = format_kinect_text(
                [[(72057594037931101, generate_kinect_body(frame_index * action))] for frame_index in range(frames)]
            )
            write_file(root / "nturgb+d_skeletons" / f"{name}.skeleton", text)
            write_video(
                root / "nturgb+d_rgb" / f"{name}_rgb.avi", generate_noise_images(frames, 16, 256, action), codec="mpeg4"
            )
    return root


def write_table_dataset(root, subjects=3, takes=4, frames=90):
    """The right hand rests, lifts an object and rests again. Only the object tells `drink` from `call`."""
    rng = np.random.default_rng(0)
    clips = []
    segments = []
    interactions = []
    for subject, take in np.ndindex(subjects, takes):
        clip = f"0{subject}{take}"
        label, held_object, idle_object = [("drink", "cup", "phone"), ("call", "phone", "cup")][take % 2]
        start = int(rng.integers(15, 35))
        lift = np.sin(np.pi * np.clip((np.arange(frames) - start) / 40, 0, 1))
        hand = np.column_stack([np.full(frames, 260), 330 - 200 * lift]) + rng.normal(0, 0.5, (frames, 2))
        poses = [
            (frame_index, 0, joint, *np.round(position, 1))
            for frame_index in range(frames)
            for joint, position in (("head", (320, 100)), ("left_hand", (380, 330)), ("right_hand", hand[frame_index]))
        ]
        boxes = [
            (frame_index, track, name, *np.round([*(center - 20), *(center + 20)], 1))
            for frame_index in range(frames)
            for track, name, center in ((0, idle_object, np.array([560, 400])), (1, held_object, hand[frame_index]))
        ]
        write_table(root / "poses" / f"{clip}.csv", "frame,person,joint,x,y", poses)
        write_table(root / "objects" / f"{clip}.csv", "frame,track,category,x1,y1,x2,y2", boxes)
        clips.append((clip, label, f"s{subject}", frames, 640, 480, 30))
        segments += [
            (clip, 0, start, "null"),
            (clip, start, start + 40, label),
            (clip, start + 40, frames - 5, "null"),
        ]
        interactions.append((clip, start, start + 40, held_object))
    write_table(root / "clips.csv", "clip,label,subject,frames,width,height,fps", clips)
    write_table(root / "segments.csv", "clip,start,end,label", segments)
    write_table(root / "interactions.csv", "clip,start,end,category", interactions)
    return root


def write_bimanual_dataset(root, frames=40):
    for subject, take in np.ndindex(2, 2):
        take_path = f"subject_{subject + 1}/task_3_k_pouring/take_{take}"
        labels = {"right_hand": [0, 0, 12, 1, 30, None, frames - 1], "left_hand": [0, 5, frames - 1]}
        write_file(root / "bimacs_rgbd_data_ground_truth" / f"{take_path}.json", labels)
        write_file(
            root / "bimacs_rgbd_data" / take_path / "rgb" / "metadata.csv",
            f"name,type,value\nfps,unsigned int,{30 - 15 * take}\n",
        )
        for frame_index in range(frames):
            names = ("Nose", "Neck", "RShoulder", "RElbow", "RWrist", "LWrist", "MidHip")
            person = {
                n: {"label": n, "x": x + frame_index / 400, "y": y, "confidence": 0.9}
                for n, (x, y) in zip(names, generate_body(7, 0.5, 0.5, 0.5), strict=True)
            }
            coordinates_2d = {
                "bounding_box": {"x": 0.5, "y": 0.75, "w": 0.1, "h": 0.2},
                "candidates": [{"class_name": "cup", "certainty": 0.8}],
            }
            corners = {"x0": 10, "x1": 90, "y0": 0, "y1": 95, "z0": -1300, "z1": -1220}
            objects_3d = [
                {
                    "class_name": name,
                    "class_index": 0,
                    "instance_name": f"{name}_3",
                    "certainty": 0.8,
                    "bounding_box": corners,
                }
                for name in ("cup", "bowl", "RightHand")
            ]
            for directory_name, content in (
                ("body_pose", [person | {"dominantColor": {"r": 1}}]),
                ("2d_objects", [coordinates_2d]),
                ("3d_objects", objects_3d),
            ):
                write_file(
                    root / "bimacs_derived_data" / take_path / directory_name / f"frame_{frame_index}.json", content
                )
    return root


def write_ikea_dataset(root, frames=40):
    database = {}
    for number in range(3):
        scan = f"000{number}_oak_table_01_01_2019"
        spans = (("NA", 0, 9), ("pick up leg", 10, 24), ("spin leg", 26, frames - 1))
        annotation = [{"label": label, "segment": [start, end]} for label, start, end in spans]
        database[f"Lack_Side_Table/{scan}"] = {
            "subset": "testing" if number == 2 else "training",
            "annotation": annotation,
        }
        camera = root / "Lack_Side_Table" / scan / "dev3"
        for frame_index in range(frames):
            people = [
                np.column_stack([generate_body(17, x + frame_index, 540, 600), np.ones(17)]).ravel().tolist()
                for x in (200, 960)
            ]
            path = camera / "predictions/pose2d/keypoint_rcnn_ft_all" / f"scan_video_{frame_index:012}_keypoints.json"
            write_file(path, {"people": [{"pose_keypoints_2d": person} for person in people]})
        images = [{"id": frame_index + 1, "file_name": f"{frame_index:06}.jpg"} for frame_index in range(frames)]
        parts = [
            {
                "id": frame_index,
                "image_id": frame_index + 1,
                "category_id": 2,
                "bbox": [700, 500, 760, 690],
                "score": 0.97,
            }
            for frame_index in range(frames)
        ]
        write_file(camera / "seg" / f"{scan}.json", {"images": images, "annotations": parts})
        write_file(
            camera / "seg" / f"tracklets_interp_{scan}.txt",
            "".join(f"700 500 60 190 3 {frame_index} {frame_index}\n" for frame_index in range(frames)),
        )
    write_file(root / "gt_segments.json", {"database": database})
    return root


def write_elan_file(path, tiers, origin=0):
    """`tiers` gives (start, end, label) in milliseconds for each tier's name."""
    rows = [(tier, *row) for tier, annotations in tiers.items() for row in annotations]
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}_{i}" TIME_VALUE="{row[i]}"/>' for n, row in enumerate(rows) for i in (1, 2)
    )
    text = f'<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/my%20videos/{path.stem}.mp4" '
    text += f'MIME_TYPE="video/mp4" TIME_ORIGIN="{origin}"/></HEADER><TIME_ORDER>{slots}</TIME_ORDER>'
    for tier in tiers:
        annotations = "".join(
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n}" TIME_SLOT_REF1="t{n}_1" TIME_SLOT_REF2="t{n}_2">'
            f"<ANNOTATION_VALUE>{row[3]}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
            for n, row in enumerate(rows)
            if row[0] == tier
        )
        text += f'<TIER TIER_ID="{tier}">{annotations}</TIER>'
    return write_file(path, text + "</ANNOTATION_DOCUMENT>")


def write_tiny_pose_model(directory):
    """Save a tiny ViTPose with random weights."""
    import torch
    import transformers

    from hoi_pipeline.configs.layout import load_packaged_layout

    torch.manual_seed(0)
    backbone = transformers.VitPoseBackboneConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, out_indices=[1]
    )
    config = transformers.VitPoseConfig(
        backbone_config=backbone, id2label=dict(enumerate(load_packaged_layout("coco-17").names))
    )
    transformers.VitPoseForPoseEstimation(config).save_pretrained(directory)
    transformers.VitPoseImageProcessor().save_pretrained(directory)
    return directory
