site_name: Shapewright
site_dir: dist/site
strict: true
use_directory_urls: false  # so that the site also works from the disk
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
theme: {name: readthedocs, hljs_languages: [yaml]}
markdown_extensions: [toc: {permalink: true}]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start:
      - Shapewright: index.md
      - installing.md
      - Tutorial: tutorial.md
      - configuration.md
      - running.md
      - shapes.md
      - from_benchmarl.md
      - from_epymarl.md
  - Envs:
      - envs.md
      - env_libraries.md
      - habits.md
      - fast_envs.md
  - Methods:
      - algorithms.md
      - own_code.md
      - opponents.md
      - offline.md
      - generalisation.md
      - debugging.md
      - plugins.md
  - Experiments:
      - studies.md
      - reports.md
      - sweeps.md
      - wandb.md
      - compiling.md
      - distributed.md
      - stored_runs.md
      - export.md
      - checking.md
  - Reference:
      - options.md
      - python.md
      - diagnostics.md
      - buffer.md
      - published.md
      - measurements.md
      - performance.md
      - architecture.md
      - changelog.md
