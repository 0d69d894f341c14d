# Table V of the recognition paper: NTU60-HOI.
dataset: ntu60
recipe: paper
fold: all
rows:
  - {name: 2s-AGCN CS, protocol: hoi-cross-subject, settings: {objects: false, backbone: agcn, streams: [joint, bone]},
     published: {accuracy: 84.1}}
  - {name: 2s-AGCN CV, protocol: hoi-cross-view, settings: {objects: false, backbone: agcn, streams: [joint, bone]},
     published: {accuracy: 92.4}}
  - {name: SGN CS, protocol: hoi-cross-subject, settings: {objects: false},
     published: {accuracy: 85.3}}
  - {name: SGN CV, protocol: hoi-cross-view, settings: {objects: false},
     published: {accuracy: 92.4}}
  - {name: joint CS, protocol: hoi-cross-subject, published: {accuracy: 87.7}}
  - {name: joint CV, protocol: hoi-cross-view, published: {accuracy: 94.8}}
