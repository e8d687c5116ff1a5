# conda env create -f environment.yml && conda activate daovi-lab
name: daovi-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.9.18
  - filelock>=3.16
  - imagecodecs>=2025.3
  - ipywidgets>=8.1.5
  - jupyterlab>=4.2
  - latex2mathml>=3.77
  - matplotlib-base>=3.9
  - nbconvert>=7.16.5
  - numpy>=2.0
  - papermill>=2.6
  - pillow>=11.3
  - pillow-heif>=1.1
  - plotly>=6
  - psutil>=6
  - pydantic>=2.8
  - pyyaml>=6
  - safetensors>=0.5
  - scipy>=1.13
  - tifffile>=2025.3
  - tqdm>=4.66
  - typer>=0.16
  - pip
  # These three come as their makers' wheels, which carry the codecs and need no desktop libraries.
  - pip:
      - av>=18
      - opencv-python-headless>=4.10
      - torch>=2.11
      - -e .
