# Table III of the recognition paper: the loss weights.
dataset: sysu
recipe: paper
fold: all
protocol: cross-subject
rows:
  - {name: weights 1 and 1, settings: {lambda1: 1, lambda2: 1},
     published: {accuracy: 88.33}}
  - {name: weights 2 and 1, settings: {lambda1: 2, lambda2: 1},
     published: {accuracy: 88.54}}
  - {name: weights 3 and 1, settings: {lambda1: 3, lambda2: 1},
     published: {accuracy: 88.49}}
  - {name: weights 2 and 2, settings: {lambda1: 2, lambda2: 2},
     published: {accuracy: 88.07}}
