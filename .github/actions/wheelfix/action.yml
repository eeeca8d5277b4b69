name: wheelfix
description: Build projects with cibuildwheel, then check their wheels as one set with wheelfix verify

inputs:
  packages:
    description: The projects to build, one folder a line, in order. With none, nothing is built
    default: ""
  config-file:
    description: cibuildwheel's settings, where they are not in each project
    default: ""
  wheels:
    description: The folder that receives the wheels. Every wheel in it is verified
    default: wheelhouse
  verify-flags:
    description: Flags for wheelfix verify, split as by a POSIX shell. Nothing in them is expanded
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - if: runner.os != 'Windows'
      shell: bash
      run: '"$PYTHON" "$SCRIPT"'
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        SCRIPT: ${{ github.action_path }}/run.py
        INPUT_PACKAGES: ${{ inputs.packages }}
        INPUT_CONFIG_FILE: ${{ inputs.config-file }}
        INPUT_WHEELS: ${{ inputs.wheels }}
        INPUT_VERIFY_FLAGS: ${{ inputs.verify-flags }}
    # Not bash, which puts Git's link.exe ahead of the linker.
    - if: runner.os == 'Windows'
      shell: pwsh
      run: '& $env:PYTHON $env:SCRIPT'
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        SCRIPT: ${{ github.action_path }}/run.py
        INPUT_PACKAGES: ${{ inputs.packages }}
        INPUT_CONFIG_FILE: ${{ inputs.config-file }}
        INPUT_WHEELS: ${{ inputs.wheels }}
        INPUT_VERIFY_FLAGS: ${{ inputs.verify-flags }}
