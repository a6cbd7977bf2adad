# Avazu's log for FuxiCTR: Parquet in three splits, and feature_map.json.
# It follows the Avazu_x4_001 benchmark. The split has the benchmark's shares, but not its rows.
version: 1
name: avazu-fuxictr
input:
  columns: [id, click, hour, C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain,
            app_category, device_id, device_ip, device_model, device_type, device_conn_type, C14..C21]
label: {column: click, kind: number}
split:
  fractions: {train: 0.8, valid: 0.1, test: 0.1}
  seed: 2018
features:
  - columns: hour
    ops:
      - date_part: {part: hour, format: "%y%m%d%H"}
      # Avazu_x4_002 has a min_count of 1.
      - categorify: &ids {order: frequency, min_count: 2, layout: [padding, tokens, unseen]}
  - columns: [C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category,
              device_id, device_ip, device_model, device_type, device_conn_type, C14..C21]
    ops:
      - categorify: *ids
  - columns: hour
    names: weekday
    ops:
      - date_part: {part: weekday, format: "%y%m%d%H"}
      - categorify: *ids
  - columns: hour
    names: weekend
    ops:
      - date_part: {part: weekend, format: "%y%m%d%H"}
      - categorify: *ids
output:
  format: parquet
  whole_files: true
  sidecar: fuxictr
