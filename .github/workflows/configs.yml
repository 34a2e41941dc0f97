# In your own repository, list the hook in .pre-commit-config.yaml and run `pre-commit run -a`.
name: configs
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - name: Annotate the lines at fault
        run: scripts/check --all --strict --format github
      - name: Run the pre-commit hook as its users do
        run: pipx run pre-commit try-repo . shapewright-check --all-files
