# The recognition paper's model and training. Datasets that it does not use get the settings of its
# small benchmarks, with 20 frames.
model: joint
backbone: sgn
width: 64
frames: 20
draws: 5
optimizer: adam
learning_rate: 0.001
weight_decay: 0.0001
schedule: steps
milestones: [60, 90, 110]
epochs: 100
batch_size: 16
smoothing: 0.1
rotation: 0.3
lambda1: 2
lambda2: 1
datasets:
  ntu60: {epochs: 120, batch_size: 64}
  ntu60/cross-view: {rotation: 0.5}
  ntu60/hoi-cross-view: {rotation: 0.5}
  ntu120: {epochs: 120, batch_size: 64}
  sysu: {frames: 50}
  nw-ucla: {frames: 50}
  uav-human: {frames: 50, epochs: 120, batch_size: 32}
