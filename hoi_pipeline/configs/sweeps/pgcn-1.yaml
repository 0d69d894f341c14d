# Table I of the PGCN paper: attention and decoders, leaving out subject 1.
# Its F1@k is compared with the `pgcn` variant, which its released code computes.
dataset: bimanual
task: segmentation
recipe: paper
fold: 1
rows:
  - {name: no attention with fast-fcn, settings: {attention: [], decoder: fast-fcn},
     published: {f1_macro: 65.28, f1_micro: 80.01, f1@10/pgcn: 66.51, f1@25/pgcn: 62.44, f1@50/pgcn: 51.37}}
  - {name: no attention with tpp, settings: {attention: [], decoder: tpp},
     published: {f1_macro: 65.17, f1_micro: 81.8, f1@10/pgcn: 86.36, f1@25/pgcn: 83.66, f1@50/pgcn: 71.84}}
  - {name: spatial with fast-fcn, settings: {attention: [spatial], decoder: fast-fcn},
     published: {f1_macro: 70.92, f1_micro: 83.09, f1@10/pgcn: 70.38, f1@25/pgcn: 66.26, f1@50/pgcn: 66.27}}
  - {name: spatial with tpp, settings: {attention: [spatial], decoder: tpp},
     published: {f1_macro: 81.5, f1_micro: 86.92, f1@10/pgcn: 88.38, f1@25/pgcn: 85.06, f1@50/pgcn: 73.88}}
  - {name: temporal with fast-fcn, settings: {attention: [temporal], decoder: fast-fcn},
     published: {f1_macro: 75.93, f1_micro: 83.42, f1@10/pgcn: 67.83, f1@25/pgcn: 63.51, f1@50/pgcn: 52.68}}
  - {name: temporal with tpp, settings: {attention: [temporal], decoder: tpp},
     published: {f1_macro: 77.26, f1_micro: 84.94, f1@10/pgcn: 78.77, f1@25/pgcn: 75.46, f1@50/pgcn: 61.43}}
  - {name: channel with fast-fcn, settings: {attention: [channel], decoder: fast-fcn},
     published: {f1_macro: 70.16, f1_micro: 83.56, f1@10/pgcn: 74.16, f1@25/pgcn: 70.55, f1@50/pgcn: 58.92}}
  - {name: channel with tpp, settings: {attention: [channel], decoder: tpp},
     published: {f1_macro: 67.39, f1_micro: 82.5, f1@10/pgcn: 88.23, f1@25/pgcn: 84.86, f1@50/pgcn: 74.1}}
  - {name: spatial + temporal with tpp, settings: {attention: [spatial, temporal], decoder: tpp},
     published: {f1_macro: 80.29, f1_micro: 85.25, f1@10/pgcn: 84.38, f1@25/pgcn: 81.46, f1@50/pgcn: 68.55}}
  - {name: spatial + channel with tpp, settings: {attention: [spatial, channel], decoder: tpp},
     published: {f1_macro: 69.65, f1_micro: 80.57, f1@10/pgcn: 84.09, f1@25/pgcn: 81.07, f1@50/pgcn: 66.99}}
  - {name: temporal + channel with tpp, settings: {attention: [temporal, channel], decoder: tpp},
     published: {f1_macro: 71.42, f1_micro: 82.75, f1@10/pgcn: 85.36, f1@25/pgcn: 81.45, f1@50/pgcn: 69.21}}
  - {name: spatial + temporal + channel with tpp, settings: {attention: [spatial, temporal, channel], decoder: tpp},
     published: {f1_macro: 72.39, f1_micro: 83.63, f1@10/pgcn: 85.68, f1@25/pgcn: 81.94, f1@50/pgcn: 70.86}}
