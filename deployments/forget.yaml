# Native Prefect deployments: for `shardmill serve`, `shardmill run` and `shardmill deploy` alike.
# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: forget-users
    description: Erases the listed users from a dataset for good. Set the paths and the column.
    entrypoint: shardmill.flows.forget.forget
    work_pool: {name: shardmill}
    tags: [click-logs]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      out: /data/click-shards
      column: [user]
      values: /data/users-to-forget.txt
