site_name: jaxlm
site_dir: build/site
strict: true
theme: readthedocs
nav:
  - index.md
  - fitting.md
  - inference.md
  - formulas.md
  - conclusions.md
  - dependent.md
  - many.md
  - scale.md
  - likelihood.md
  - ridge.md
  - reference.md
  - numerics.md
  - speed.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
