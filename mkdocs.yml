site_name: xpnet
use_directory_urls: false # The site then also works from a folder, without a server.

# Neither the theme nor the highlighter loads anything from the network.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]
markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [ci/reference.py]
            filters: public
            line_length: 100
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started:
      - Install and first models: index.md
      - cli.md
      - examples.md
      - backpropagation.md
  - Data:
      - tables.md
      - table-rows.md
      - encoding.md
      - images.md
      - text.md
      - forecasting.md
      - datasets.md
      - utils.md
      - streaming.md
  - Models:
      - models.md
      - layers.md
      - sequences.md
      - attention.md
      - masking.md
      - pretrained.md
      - custom.md
      - ops.md
      - tracing.md
  - Training:
      - training.md
      - losses.md
      - objectives.md
      - optimizers.md
      - callbacks.md
      - checkpoints.md
      - plots.md
      - auto.md
      - scores.md
      - predictions.md
      - table-models.md
  - Saving and deploying:
      - saving.md
      - onnx.md
      - c.md
      - format.md
  - Backends and GPUs:
      - backends.md
      - gpu.md
      - Distributed training: distributed.md
      - platforms.md
  - Other libraries:
      - migrating.md
      - keras-differences.md
      - keras.md
      - sklearn.md
  - Performance:
      - performance.md
      - benchmarks.md
  - Development:
      - architecture.md
      - compiler.md
      - testing.md
  - API reference:
      - api/xpnet.md
      - api/layers.md
      - api/ops.md
      - api/training.md
      - api/data.md
      - api/tools.md
