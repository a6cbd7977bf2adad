# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: bag-demo
    description: Generates a ranking set and draws three bags by query. Click Run to try it.
    entrypoint: shardmill.flows.bag.bag
    work_pool: {name: shardmill}
    tags: [demo]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      inputs: ["demo:100000"]
      out: ~/shardmill-demo/bag
      bags: 3
      write_files: true
      rows_per_shard: 25000

  - name: bag-weekly
    description: Draws ten bags over a published dataset. Set the paths, then switch the schedule on.
    entrypoint: shardmill.flows.bag.bag
    work_pool: {name: shardmill}
    tags: [bagging]
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 4 * * 1", timezone: Europe/Berlin, active: false}
    parameters:
      inputs: [/data/click-shards]
      out: /data/click-bags
      bags: 10
