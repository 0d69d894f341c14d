# Table II of the PGCN paper: frame scores on Bimanual Actions.
dataset: bimanual
task: segmentation
recipe: paper
fold: all
rows:
  - {name: agcn with fast-fcn, settings: {encoder: agcn, attention: [], decoder: fast-fcn},
     published: {f1_macro: 65.3, f1_micro: 80.0}}
  - {name: agcn with tpp, settings: {encoder: agcn, attention: [], decoder: tpp},
     published: {f1_macro: 65.2, f1_micro: 81.8}}
  - {name: st-gcn with fast-fcn, settings: {encoder: st-gcn, attention: [], decoder: fast-fcn},
     published: {f1_macro: 68.7, f1_micro: 82.5}}
  - {name: st-gcn with tpp, settings: {encoder: st-gcn, attention: [], decoder: tpp},
     published: {f1_macro: 69.3, f1_micro: 82.7}}
  - {name: ctr-gcn with fast-fcn, settings: {encoder: ctr-gcn, attention: [], decoder: fast-fcn},
     published: {f1_macro: 71.1, f1_micro: 82.3}}
  - {name: ctr-gcn with tpp, settings: {encoder: ctr-gcn, attention: [], decoder: tpp},
     published: {f1_macro: 72.0, f1_micro: 82.9}}
  - {name: PGCN, published: {f1_macro: 81.5, f1_micro: 86.9}}
