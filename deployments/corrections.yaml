# Native Prefect deployments: for `shardmill serve`, `shardmill run` and `shardmill deploy` alike.
# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: restate-day
    description: Replaces a published day by its corrected file. Set the dataset and the file's name.
    entrypoint: shardmill.flows.restate.restate
    work_pool: {name: shardmill}
    tags: [click-logs]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      out: /data/click-shards
      files: [day_01.csv]
      grow: true

  - name: roll-back
    description: Makes an earlier publication the current one again. Set the dataset and the number.
    entrypoint: shardmill.flows.rollback.rollback
    work_pool: {name: shardmill}
    tags: [click-logs]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      out: /data/click-shards
      to: 1
