# From the repository's root: conda env create --file environment.yml
name: zarrboost
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - .[notebooks]
