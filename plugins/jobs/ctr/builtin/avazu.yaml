# Avazu's log as TFRecord, for one embedding table.
# All 23 columns share one range of ids.
version: 1
name: avazu
input:
  columns: [id, click, hour, C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain,
            app_category, device_id, device_ip, device_model, device_type, device_conn_type, C14..C21]
label: {column: click, name: label}
features:
  - columns: hour
    ops:
      - date_part: {part: hour, format: "%y%m%d%H"}
      - categorify
    pack: sparse_feature
  - columns: hour
    names: weekday
    ops:
      - date_part: {part: weekday, format: "%y%m%d%H"}
      - categorify
    pack: sparse_feature
  - columns: [C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category,
              device_id, device_ip, device_model, device_type, device_conn_type, C14..C21]
    ops:
      - categorify: {min_count: 2}
    pack: sparse_feature
output:
  shared_ids: true
