# conda-forge can lag behind the releases that l2lab needs, so pip installs the pinned packages.
name: l2lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.14
  - pip
  - pip:
      - --requirement requirements.txt
      - --editable .
