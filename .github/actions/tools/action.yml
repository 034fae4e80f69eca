name: Tools
description: Python, make, and on Linux room on the disk and micromamba. The runners have Rust.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - run: rustup update stable
      shell: bash
    - if: runner.os == 'Windows'
      run: choco install make
      shell: bash
    - if: runner.os == 'Linux'
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      shell: bash
    - if: runner.os == 'Linux'
      uses: mamba-org/setup-micromamba@v3
