# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: tokenize-demo
    description: Generates a table of card payments and turns it into Megatron's ids. Click Run to try it.
    entrypoint: shardmill.flows.tokenize.tokenize
    work_pool: {name: shardmill}
    tags: [demo]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      inputs: ["demo:100000"]
      out: ~/shardmill-demo/tokenize
      document_by: card
      rows_per_shard: 25000

  - name: tokenize-nightly
    description: Encodes a folder of tables with a fixed coder. Set the paths, then switch the schedule on.
    entrypoint: shardmill.flows.tokenize.tokenize
    work_pool: {name: shardmill}
    tags: [tables]
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 3 * * *", timezone: Europe/Berlin, active: false}
    parameters:
      inputs: [/data/payments]
      out: /data/payment-tokens
      coder: /data/models/coder.json
