site_name: shardmill
site_description: Raw data to training-ready shards
site_dir: build/site
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  support_table.py
  __pycache__/
not_in_nav: /source/
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - terms.md
      - migrating.md
  - The main job:
      - ctr.md
      - recipes.md
      - report.md
      - expressions.md
      - events.md
      - encoder.md
      - daily.md
      - corrections.md
      - training.md
      - serving.md
      - online.md
  - Other jobs:
      - ood-text.md
      - tokenize.md
      - seqfile.md
      - bagging.md
  - Running it:
      - deployments.md
      - scaling.md
      - performance.md
  - Reference:
      - inputs.md
      - formats.md
      - commands.md
      - api.md
      - changes.md
  - Extending it:
      - plugins.md
      - contributing.md
      - architecture.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__(call|len)__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
