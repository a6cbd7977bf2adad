# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: ood-text-demo
    description: Generates a small dataset and samples sentences that StyleTTS2 can train on.
    entrypoint: shardmill.flows.ood_text.ood_text
    work_pool: {name: shardmill}
    tags: [demo]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      dataset: "demo:10000"
      out: ~/shardmill-demo/ood-text.txt
      limit: 1000
      column: phonemes
      pieces_from: inputs
      for_styletts2: true

  - name: ood-text-weekly
    description: Keeps the OOD file clear of a growing training list. Set the paths, then switch the schedule on.
    entrypoint: shardmill.flows.ood_text.ood_text
    work_pool: {name: shardmill}
    tags: [speech]
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 3 * * 1", timezone: Europe/Berlin, active: false}
    parameters:
      dataset: /data/wikipedia-de
      out: /data/speech/OOD_texts.txt
      for_styletts2: true
      phonemize: true
      language: de
      drop_duplicates: true
      exclude: [/data/speech/train_list.txt]
