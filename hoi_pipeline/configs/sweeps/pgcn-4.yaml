# Table IV of the PGCN paper: IKEA ASM.
# Its F1@k is compared with the `pgcn` variant, which its released code computes.
dataset: ikea-asm
task: segmentation
recipe: paper
fold: 1
rows:
  - {name: st-gcn with tpp, settings: {encoder: st-gcn, attention: [], decoder: tpp},
     published: {accuracy_by_clip: 68.92, macro_recall_by_clip: 25.63,
                 f1@10/pgcn: 66.92, f1@25/pgcn: 59.66, f1@50/pgcn: 41.33}}
  - {name: agcn with tpp, settings: {encoder: agcn, attention: [], decoder: tpp},
     published: {accuracy_by_clip: 70.53, macro_recall_by_clip: 27.79,
                 f1@10/pgcn: 76.32, f1@25/pgcn: 69.85, f1@50/pgcn: 52.14}}
  - {name: ctr-gcn with tpp, settings: {encoder: ctr-gcn, attention: [], decoder: tpp},
     published: {accuracy_by_clip: 78.7, macro_recall_by_clip: 37.98,
                 f1@10/pgcn: 78.84, f1@25/pgcn: 72.68, f1@50/pgcn: 54.4}}
  - {name: PGCN, published: {accuracy_by_clip: 79.35, macro_recall_by_clip: 38.29,
                 f1@10/pgcn: 81.53, f1@25/pgcn: 76.28, f1@50/pgcn: 58.07}}
