# Criteo's log for FuxiCTR: Parquet in three splits, and feature_map.json.
# It follows the Criteo_x4_001 benchmark. The split has the benchmark's shares, but not its rows.
# Ids: 0 pads, tokens follow by falling count, and unseen, rare and missing tokens come last.
version: 1
name: criteo-fuxictr
input:
  columns: [Label, I1..I13, C1..C26]
label: {column: Label, kind: number}
split:
  fractions: {train: 0.8, valid: 0.1, test: 0.1}
  seed: 2018
features:
  - columns: I1..I13
    ops:
      - fill: 0
      - log_square
      # Criteo_x4_002 has a min_count of 2.
      - categorify: &ids {order: frequency, min_count: 10, layout: [padding, tokens, unseen]}
  - columns: C1..C26
    ops:
      - categorify: *ids
output:
  format: parquet
  whole_files: true
  sidecar: fuxictr
