# Criteo's log for TorchRec and MLPerf's DLRM: NumPy files.
# Each input, such as day_0, gives day_0_dense.npy, day_0_sparse.npy and day_0_labels.npy. Counts
# become ln(x + 3). Tokens take ids from 2, rare ones take 1, and 0 is unused.
version: 1
name: criteo-torchrec
input:
  columns: [label, int_0..int_12, cat_0..cat_25]
label: {column: label, name: labels}
features:
  - columns: int_0..int_12
    ops:
      - fill: 0
      # ln(x + 3), held at 0 from -2 down: the Kaggle file has -3, whose logarithm is not finite.
      - log: {offset: 3, floor: -2}
    pack: dense
  - columns: cat_0..cat_25
    ops:
      - fill: "00000000"
      # MLPerf keeps every token: set min_count to 1 for that.
      - categorify: {min_count: 3, layout: [padding, unseen, tokens]}
    pack: sparse
output:
  format: npy
  id_type: int32
  whole_files: true
