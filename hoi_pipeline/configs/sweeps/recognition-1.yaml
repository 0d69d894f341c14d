# Table I of the recognition paper: the two modules.
dataset: sysu
recipe: paper
fold: all
rows:
  - {name: SGN CS, protocol: cross-subject, settings: {objects: false},
     published: {accuracy: 83.0}}
  - {name: SGN SS, protocol: same-subject, settings: {objects: false},
     published: {accuracy: 81.6}}
  - {name: no action cue CS, protocol: cross-subject, settings: {action_cue: false},
     published: {accuracy: 86.5}}
  - {name: no action cue SS, protocol: same-subject, settings: {action_cue: false},
     published: {accuracy: 84.4}}
  - {name: joint CS, protocol: cross-subject, published: {accuracy: 88.5}}
  - {name: joint SS, protocol: same-subject, published: {accuracy: 87.5}}
