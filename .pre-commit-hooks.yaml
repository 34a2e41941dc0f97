- id: shapewright-check
  name: shapewright check
  description: Checks experiment files and presets. The first use makes a small venv with no torch.
  entry: scripts/check
  language: script
  files: ^(conf|experiments)/.*\.ya?ml$
  require_serial: true
