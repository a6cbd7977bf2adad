# Criteo's log for TorchRec, with counts as it computes them today.
# This is `criteo-torchrec` with ln(x - min + 2), where min is the lowest value in all 13 columns.
version: 1
name: criteo-torchrec-min
input:
  columns: [label, int_0..int_12, cat_0..cat_25]
label: {column: label, name: labels}
features:
  - columns: int_0..int_12
    ops:
      - fill: 0
      # TorchRec takes each file's own minimum. Here it is that of all fitted rows, so that a count
      # means the same in every file. A later count below it is held at ln 2.
      - subtract_min: {shared: counts}
      - log: 2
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
