# Table VII of the recognition paper: NW-UCLA.
dataset: nw-ucla
recipe: paper
fold: all
rows:
  - {name: CTR-GCN, settings: {objects: false, backbone: ctr-gcn, streams: [joint, bone]},
     published: {accuracy: 96.5}}
  - {name: SGN, settings: {objects: false},
     published: {accuracy: 92.5}}
  - {name: joint stream, published: {accuracy: 95.7}}
  - {name: bone stream, settings: {streams: [bone]},
     published: {accuracy: 94.6}}
  - {name: two streams, settings: {streams: [joint, bone]},
     published: {accuracy: 97.2}}
