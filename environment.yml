# From the root of a checkout: conda env create -f environment.yml (or micromamba create -f environment.yml)
name: openclaw-runbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - nodejs>=24.16,<25
  - pip
  # pyproject.toml is the one list of Python dependencies.
  - pip:
      - --editable .[dev]
