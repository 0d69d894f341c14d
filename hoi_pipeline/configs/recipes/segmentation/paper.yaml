# PGCN as its paper describes it. The paper gives no windows: those of its released code are used.
model: pgcn
form: paper
width: 64
optimizer: sgd
learning_rate: 0.1
weight_decay: 0.0001
schedule: steps
milestones: [20, 40]
epochs: 60
batch_size: 32
smoothing: 0
window: 120
hop: 10
test_window: 120
all_variants: true
datasets:
  bimanual:
    # The legs are under the table.
    joints: [nose, neck, right_shoulder, right_elbow, right_wrist, left_shoulder, left_elbow, left_wrist, mid_hip,
             right_hip, left_hip, right_eye, left_eye, right_ear, left_ear]
  ikea-asm:
    # NA is one of the 33 classes, in training and in every metric.
    window: 500
    hop: 100
    test_window: 500
    joints: [nose, left_eye, right_eye, left_ear, right_ear, left_shoulder, right_shoulder, left_elbow, right_elbow,
             left_wrist, right_wrist, left_hip, right_hip]
