# MovieLens ratings and genres as TFRecord. 4 stars or more is a like.
version: 1
name: movielens
label: {column: rating, name: label, at_least: 4}
# The ratings.csv that GroupLens ships has no genres. For it, copy this recipe and add:
# join:
#   - {path: movies.csv, on: movieId, columns: [genres]}
split:
  fractions: {train: 0.8, validation: 0.1, test: 0.1}
# Ratings come sorted by user.
shuffle: {seed: 0}
features:
  - columns: [userId, movieId]
    ops:
      - categorify: {order: frequency, min_count: 2}
  - columns: genres
    ops:
      - split: "|"
      - categorify: {layout: [padding, unseen, tokens]}
    pad_to: 8
  - columns: timestamp
    names: weekday
    ops:
      - date_part: {part: weekday, format: unix}
      - categorify
