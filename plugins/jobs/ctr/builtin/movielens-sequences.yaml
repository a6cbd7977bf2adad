# MovieLens for next-item models: Parquet, with each user's last 20 films.
# As in the SASRec and BERT4Rec papers, it keeps the 5-core and leaves each user's last film out.
# People rate several films in one second, and the papers take those in the file's order.
version: 1
name: movielens-sequences
input: {columns: [user_id, item_id, rating, timestamp]}
# People rate several films in one second, and the papers take those in the file's order.
time: {column: timestamp, format: unix, ties: input_order}
core: {user_id: 5, item_id: 5}
split: {last: {validation: 1, test: 1}, key: user_id}
shuffle: {seed: 0}
features:
  - columns: item_id
    ops:
      - categorify: {shared: item, layout: [padding, unseen, tokens]}
  - columns: item_id
    names: history
    history: {by: user_id, last: 20, at_least: 1}
    ops:
      - categorify: {shared: item, layout: [padding, unseen, tokens]}
    pad_to: 20
    pad_at: start
output: {format: parquet}
