# The compact model. Frames, epochs, batch size, width and members are derived from the training clips.
model: compact
learning_rate: 0.005
weight_decay: 0.3
dropout: 0.25
# 50 degrees, for camera views that are not in the training split.
rotation: 0.9
mirror: true
draws: 3
