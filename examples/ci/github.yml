# Goes into .github/workflows/. docs/ci.md explains it.
name: Nightly numerics
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04 # or the runner with your GPUs: a baseline holds for one kind of machine
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt

      - id: steptrace
        uses: ./.github/actions/steptrace # a submodule; OWNER/steptrace@REF does as well
        with:
          baseline: ci/baseline
          command: python train.py
          time-limit: 1800
          find-commit: true

      - if: failure() && steps.steptrace.outputs.verdict == 'found'
        env:
          COMMIT: ${{ steps.steptrace.outputs.commit }}
          STEP: ${{ steps.steptrace.outputs.step }}
        run: echo "Commit $COMMIT changed step $STEP"
