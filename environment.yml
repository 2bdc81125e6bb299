# From the repository's folder: micromamba create -f environment.yml
name: dxjoin
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - bokeh>=3.9
  - click>=8.1
  - fsspec>=2026.9
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - numba>=0.68
  - numpy>=2
  - psutil>=6
  - pyarrow>=25
  - scipy>=1.14
  - tqdm>=4.66
  - pip
  # dxjoin itself, which brings the releases of dask, pandas, polars, pybloom-live and sqlglot that
  # conda-forge does not have yet.
  - pip:
      - --editable .
