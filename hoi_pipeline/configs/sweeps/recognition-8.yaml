# Table VIII of the recognition paper: UAV-Human.
dataset: uav-human
recipe: paper
fold: all
rows:
  - {name: ST-GCN, settings: {objects: false, backbone: st-gcn},
     published: {accuracy: 30.25}}
  - {name: 2s-AGCN, settings: {objects: false, backbone: agcn, streams: [joint, bone]},
     published: {accuracy: 34.84}}
  - {name: SGN, settings: {objects: false},
     published: {accuracy: 36.37}}
  - {name: joint, published: {accuracy: 39.99}}
