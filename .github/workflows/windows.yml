name: windows
on: [push, pull_request]
permissions:
  contents: read
jobs:
  train:
    runs-on: windows-latest
    timeout-minutes: 40
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    defaults:
      run: {shell: bash}
    env:
      WANDB_MODE: offline
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --constraint constraints.txt .
      - run: shapewright check --all --strict
      - name: Train, resume, evaluate and report
        run: |
          shapewright env=kaz agents.archers=1 collector.total_frames=4096 hydra.run.dir=out
          shapewright resume out collector.total_frames=8192
          shapewright eval out --episodes 2
          shapewright report out
