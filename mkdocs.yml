# `make docs` gathers the pages in docs_dir, where they lie as in the repository.
site_name: qdp
docs_dir: target/manual
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [docs/site.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
nav:
  - README.md
  - Tutorial: docs/tutorial.md
  - docs/features.md
  - Guides:
      - docs/circuits.md
      - docs/training.md
      - docs/kernels.md
      - docs/noise.md
      - docs/shots.md
      - docs/wide.md
      - docs/pennylane.md
      - docs/qiskit.md
      - docs/api.md
      - docs/encodings.md
      - docs/inputs.md
      - docs/loader.md
      - docs/scaling.md
      - docs/tensor-cores.md
      - docs/mahout.md
      - docs/troubleshooting.md
  - Figures:
      - docs/performance.md
      - docs/performance-cpu.md
  - Reference:
      - API reference: docs/reference.md
      - docs/data-reference.md
      - docs/circuit-format.md
      - CHANGELOG.md
  - Developers:
      - docs/architecture.md
      - docs/development.md
      - CONTRIBUTING.md
