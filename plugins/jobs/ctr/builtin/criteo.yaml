# Criteo's click log as TFRecord: 1,000 equal-width buckets for each count, ids in order of first
# appearance for each token, and one range of ids for all 39 columns.
version: 1
name: criteo
input:
  columns: [label, I1..I13, C1..C26]
label: label
features:
  - columns: I1..I13
    ops:
      - bucketize: {uniform: 1000, missing_as: 0}
    pack: dense_feature
  - columns: C1..C26
    ops: [categorify]
    pack: sparse_feature
output:
  shared_ids: true
