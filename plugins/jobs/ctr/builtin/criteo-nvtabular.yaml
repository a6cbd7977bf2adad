# Criteo's log for Merlin: Parquet, and schema.pbtxt.
# It follows NVTabular's Criteo example, with a column per feature.
# Ids: 0 pads, 1 is missing, 2 is unseen or rare, and tokens follow by falling count.
# Fit on the training days, then encode the last day with --fitted.
version: 1
name: criteo-nvtabular
input:
  columns: [label, I1..I13, C1..C26]
label: label
features:
  - columns: I1..I13
    ops:
      - fill: 0
      - clip: {min: 0}
      - standardize: {ddof: 1}
  - columns: C1..C26
    ops:
      - categorify: {order: frequency, max_size: 10000000, layout: [padding, missing, unseen, tokens]}
output:
  format: parquet
  id_type: int32  # HugeCTR wants int64
  sidecar: merlin
