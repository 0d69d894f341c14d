# Table III of the PGCN paper: F1@k on Bimanual Actions.
# Its F1@k is compared with the `pgcn` variant, which its released code computes.
dataset: bimanual
task: segmentation
recipe: paper
fold: all
rows:
  - {name: ctr-gcn with fast-fcn, settings: {encoder: ctr-gcn, attention: [], decoder: fast-fcn},
     published: {f1@10/pgcn: 74.9, f1@25/pgcn: 72.2, f1@50/pgcn: 66.6}}
  - {name: ctr-gcn with tpp, settings: {encoder: ctr-gcn, attention: [], decoder: tpp},
     published: {f1@10/pgcn: 84.8, f1@25/pgcn: 82.1, f1@50/pgcn: 73.5}}
  - {name: PGCN, published: {f1@10/pgcn: 88.5, f1@25/pgcn: 85.5, f1@50/pgcn: 77.0}}
