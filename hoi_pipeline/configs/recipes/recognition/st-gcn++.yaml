# pyskl's configs/stgcn++, with joint and bone streams. `auto` epochs are 80 times `effort`.
model: multi-stream
backbone: st-gcn++
streams: [joint, bone]
width: 64
frames: 100
draws: 10
optimizer: sgd
learning_rate: 0.1
weight_decay: 0.0005
schedule: cosine
# 8 GPUs of 16 clips, each with its own batch norm statistics.
batch_size: 128
micro_batch_size: 16
smoothing: 0
rotation: 0
# Only the object networks have dropout.
dropout: 0.25
