# PGCN as its authors' released code implements it.
base: paper
form: code
learning_rate: 0.2
weight_decay: 0.0002
schedule: cosine
mixup: 0.2
drift: true
test_window: 4096
datasets:
  bimanual:
    tracks: [right_hand]
    joints: [nose, neck, right_shoulder, right_elbow, right_wrist, mid_hip, right_hip, left_hip, right_eye, left_eye,
             right_ear, left_ear]
  ikea-asm:
    ignore: [NA]
    confidence: false
    object_edges: true
    learning_rate: 0.1
    weight_decay: 0.0001
    batch_size: 8
