# Table II of the recognition paper: the consistency loss.
dataset: sysu
recipe: paper
fold: all
rows:
  - {name: no consistency CS, protocol: cross-subject, settings: {lambda2: 0},
     published: {accuracy: 86.4}}
  - {name: no consistency SS, protocol: same-subject, settings: {lambda2: 0},
     published: {accuracy: 85.8}}
  - {name: joint CS, protocol: cross-subject, published: {accuracy: 88.5}}
  - {name: joint SS, protocol: same-subject, published: {accuracy: 87.5}}
