# Criteo's log with the ids of the usual pandas script.
# It is the recipe `criteo` with the slot sizes of the 45.8M-row Kaggle file pinned, so that ids
# match on any part of that file. A column that overflows its slot is refused.
version: 1
name: criteo-kaggle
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
  slot_sizes:
    C1: 1462
    C2: 585
    C3: 10131228
    C4: 2202609
    C5: 307
    C6: 25
    C7: 12519
    C8: 635
    C9: 5
    C10: 93147
    C11: 5685
    C12: 8351594
    C13: 3196
    C14: 29
    C15: 14994
    C16: 5461307
    C17: 12
    C18: 5654
    C19: 2174
    C20: 5
    C21: 7046548
    C22: 19
    C23: 17
    C24: 286182
    C25: 106
    C26: 142573
