# conda env create -f environment.yml && conda activate daovi-lab
name: daovi-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pip
  # The libraries come as their makers' wheels, which carry the codecs and need no desktop libraries.
  - pip:
      - -e .
