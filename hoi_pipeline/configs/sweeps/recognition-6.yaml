# Table VI of the recognition paper: NTU60.
dataset: ntu60
recipe: paper
fold: all
rows:
  - {name: ST-GCN CS, protocol: cross-subject, settings: {objects: false, backbone: st-gcn},
     published: {accuracy: 81.5}}
  - {name: ST-GCN CV, protocol: cross-view, settings: {objects: false, backbone: st-gcn},
     published: {accuracy: 88.3}}
  - {name: 2s-AGCN CS, protocol: cross-subject, settings: {objects: false, backbone: agcn, streams: [joint, bone]},
     published: {accuracy: 88.5}}
  - {name: 2s-AGCN CV, protocol: cross-view, settings: {objects: false, backbone: agcn, streams: [joint, bone]},
     published: {accuracy: 95.1}}
  - {name: CTR-GCN CS, protocol: cross-subject, settings: {objects: false, backbone: ctr-gcn, streams: [joint, bone]},
     published: {accuracy: 92.4}}
  - {name: CTR-GCN CV, protocol: cross-view, settings: {objects: false, backbone: ctr-gcn, streams: [joint, bone]},
     published: {accuracy: 96.8}}
  - {name: SGN CS, protocol: cross-subject, settings: {objects: false},
     published: {accuracy: 89.0}}
  - {name: SGN CV, protocol: cross-view, settings: {objects: false},
     published: {accuracy: 94.5}}
  - {name: joint CS, protocol: cross-subject, published: {accuracy: 90.0}}
  - {name: joint CV, protocol: cross-view, published: {accuracy: 95.7}}
