# `tools/env mkdocs serve` shows the manual as a site. It needs no network, to build or to read.
site_name: hpclss
site_dir: build/site
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Start here:
      - installing.md
      - guide-boxes.md
      - guide-survey.md
      - guide-python.md
      - glossary.md
  - Using it:
      - commands.md
      - inputs.md
      - consistency.md
      - survey-measurement.md
      - surveys.md
      - joint-fits.md
      - theory-error.md
      - desi.md
      - results.md
      - cluster.md
      - python.md
  - How it works:
      - model.md
      - measurement.md
      - fitting.md
      - equations.md
      - architecture.md
  - Reference:
      - parameters.md
      - api.md
      - data.md
      - validation.md
      - speed.md
      - citations.md

hooks: [tools/dev/site_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false  # these two let one entry describe two arguments
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_", "^__call__$", "!^(identity|from_record|to_record|run_shifts|with_other_resummation)$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
