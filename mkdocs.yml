site_name: keras_osr
site_description: Open-set recognition for Keras 3
use_directory_urls: false # The built site also opens from the file system.
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false # System fonts: the site loads no remote asset.
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
  - pymdownx.superfences
  - toc:
      permalink: true

hooks:
  - docs/generate_reference.py # Adds the "API reference" section to `nav`.

plugins:
  - search
  - autorefs:
      resolve_closest: true # `Recognizer` is exported by two packages.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            preload_modules: [keras_osr_runtime]
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - installation.md
  - quickstart.md
  - Guides:
      - guides/images.md
      - guides/arrays.md
      - guides/recognizer.md
      - guides/heads.md
      - guides/evaluation.md
      - guides/saving.md
      - guides/scikit-learn.md
      - guides/augmentation.md
      - guides/devices.md
      - guides/benchmarks.md
      - guides/custom.md
  - Concepts:
      - concepts/conventions.md
      - concepts/thresholds.md
      - concepts/scorers.md
      - concepts/metrics.md
      - concepts/methods.md
      - concepts/departures.md
  - Measurements:
      - quality.md
      - results.md
      - speed.md
  - cli.md
  - Contributing: contributing.md
