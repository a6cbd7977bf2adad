site_name: shardmill
site_description: Raw data to training-ready shards
site_dir: build/site
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  recipe_reference.py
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
  - Making features: [ctr.md, inputs.md, recipes.md, expressions.md, events.md, report.md, encoder.md]
  - Keeping them current: [daily.md, corrections.md, forgetting.md]
  - Using them: [training.md, serving.md, online.md]
  - In production: [deployments.md, scaling.md]
  - Other jobs: [ood-text.md, tokenize.md, seqfile.md, bagging.md]
  - Reference:
      - commands.md
      - recipe-reference.md
      - api.md
      - formats.md
      - terms.md
      - performance.md
      - migrating.md
      - changes.md
  - Extending it: [plugins.md, contributing.md, architecture.md]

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
