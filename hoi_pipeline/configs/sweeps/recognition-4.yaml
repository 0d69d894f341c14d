# Table IV of the recognition paper: SYSU.
dataset: sysu
recipe: paper
fold: all
rows:
  - {name: SGN CS, protocol: cross-subject, settings: {objects: false},
     published: {accuracy: 83.0}}
  - {name: SGN SS, protocol: same-subject, settings: {objects: false},
     published: {accuracy: 81.6}}
  - {name: joint CS, protocol: cross-subject, published: {accuracy: 88.5}}
  - {name: joint SS, protocol: same-subject, published: {accuracy: 87.5}}
