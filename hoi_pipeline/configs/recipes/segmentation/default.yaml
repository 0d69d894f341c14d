# The compact model. Stride, windows and epochs are derived from the training labels.
model: compact
learning_rate: 0.006
weight_decay: 0.05
dropout: 0.2
rotation: 0.3
mirror: true
glances: [3, 8]
