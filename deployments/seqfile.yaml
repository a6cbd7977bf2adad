# Paths must be absolute, start with ~, or be URLs.
pull: []
deployments:
  - name: seqfile-demo
    description: Generates SequenceFiles of small images and turns them into TFRecords.
    entrypoint: shardmill.flows.seqfile.seqfile
    work_pool: {name: shardmill}
    tags: [demo]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      inputs: ["demo:2000"]
      out: ~/shardmill-demo/seqfile

  - name: seqfile-nightly
    description: Converts the parts that are new or changed. Set the paths, then switch the schedule on.
    entrypoint: shardmill.flows.seqfile.seqfile
    work_pool: {name: shardmill}
    tags: [images]
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "30 2 * * *", timezone: Europe/Berlin, active: false}
    parameters:
      inputs: [/data/images-seq]
      out: /data/image-shards
      decode: jpeg

  - name: seqfile-pack-demo
    description: Generates small images in folders of classes and packs them into SequenceFiles.
    entrypoint: shardmill.flows.seqfile_pack.seqfile_pack
    work_pool: {name: shardmill}
    tags: [demo]
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    parameters:
      folder: "demo:200"
      out: ~/shardmill-demo/seqfile-pack

  - name: seqfile-pack-weekly
    description: Packs a folder of images again if it has changed. Set the paths, then switch the schedule on.
    entrypoint: shardmill.flows.seqfile_pack.seqfile_pack
    work_pool: {name: shardmill}
    tags: [images]
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 1 * * 0", timezone: Europe/Berlin, active: false}
    parameters:
      folder: /data/images
      out: /data/images-seq
      values: file
      resize: "256"
