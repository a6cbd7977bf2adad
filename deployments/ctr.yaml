# Native Prefect deployments: for `shardmill serve`, `shardmill run` and `shardmill deploy` alike.
# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: ctr-demo
    description: Generates a small click log and turns it into TFRecords. Click Run to try it.
    entrypoint: shardmill.flows.ctr.ctr
    work_pool: {name: shardmill}
    tags: [demo]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      inputs: ["demo:100000"]
      out: ~/shardmill-demo/ctr
      rows_per_shard: 25000

  - name: ctr-nightly
    description: Adds each new day's log to a dataset. Set the paths, then switch the schedule on.
    entrypoint: shardmill.flows.ctr.ctr
    work_pool: {name: shardmill}
    tags: [click-logs]
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 2 * * *", timezone: Europe/Berlin, active: false}
    parameters:
      inputs: [/data/click-logs]
      out: /data/click-shards
      append: true
      grow: true
      on_bad_row: skip
