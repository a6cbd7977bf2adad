# Criteo's log for TensorFlow Model Garden's ranking trainer: TSV.
# Each row has the label, 13 floats and 26 ids. Take `vocab_sizes` from the manifest's slots. An
# unseen token gets the id after the last, where the original's -1 is read as the commonest token.
version: 1
name: criteo-tf-ranking
input:
  columns: [label, I1..I13, C1..C26]
label: label
features:
  - columns: I1..I13
    ops: [{fill: 0}, log]
    pack: dense_features
  - columns: C1..C26
    ops:
      - hash: {method: hex, buckets: 10000000}
      - categorify: {order: frequency, ties: text_descending, layout: [tokens, unseen]}
    pack: sparse_features
output:
  format: tsv
