# Criteo's log as TFRecord, for one embedding table.
# Each count gets 1,000 equal-width buckets in a slot of 1,001 ids, and missing counts as 0. Tokens
# get ids in order of first appearance, then one for missing and one for unseen. Each of the 39
# columns' ids start where the previous column's end.
# Equal-width buckets suit counts badly, and cannot tell a missing count from 0. They are here for
# models that were trained on the pandas script's ids. For a new model, use quantiles: 100.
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
