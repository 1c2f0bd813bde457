site_name: jaxdiff
site_description: Estimate a scalar diffusion from discrete, noisy observations.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Tour: index.md
  - Using it:
      - Choosing a method: methods.md
      - Models and noise: models.md
      - Input: input.md
      - Results: results.md
      - Studies: studies.md
      - Troubleshooting: troubleshooting.md
  - How it works:
      - The mathematics: mathematics.md
      - Likelihood: likelihood.md
      - Contrast: contrast.md
      - Nonparametric curves: nonparametric.md
      - The paper: paper.md
  - Reference:
      - API: api.md
      - Speed: speed.md
      - Benchmarks: benchmarks.md
      - Contributing: contributing.md

validation:
  anchors: warn
  omitted_files: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            # The fields of an equinox module are its arguments, which static analysis cannot see.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
