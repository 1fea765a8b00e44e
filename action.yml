name: steptrace check
description: Runs a training job against a baseline, and names the commit, step, rank, kernel and line that changed it

inputs:
  baseline:
    description: The directory that `steptrace baseline` wrote
    required: true
  command:
    description: The job, quoted as for a shell. No shell runs it, so nothing is expanded
    required: true
  time-limit:
    description: Seconds for the check, and as many again for the search among commits
    default: "3600"
  find-commit:
    description: After a finding, search the commits since the baseline's. Needs a checkout with `fetch-depth` 0
    default: "false"
  good-commit:
    description: Where that search starts, if not at the baseline's commit
    default: ""
  build:
    description: A shell command that prepares each commit of that search, such as `make`
    default: ""
  link:
    description: Untracked data that each commit of that search needs, as paths separated by commas
    default: ""
  fail-on-inconclusive:
    description: Whether an inconclusive check fails the step
    default: "true"
  artifact:
    description: The name under which the report is uploaded. Empty uploads nothing
    default: steptrace
  steptrace:
    description: An installed steptrace command to use. By default one is built from this action's checkout
    default: ""

outputs:
  verdict:
    description: found, clean, inconclusive or error
    value: ${{ steps.check.outputs.verdict }}
  summary:
    description: The verdict in a sentence
    value: ${{ steps.check.outputs.summary }}
  commit:
    description: The first bad commit, with `find-commit`
    value: ${{ steps.check.outputs.commit }}
  step:
    description: The step of the first finding
    value: ${{ steps.check.outputs.step }}
  rank:
    description: Its rank
    value: ${{ steps.check.outputs.rank }}
  op:
    description: Its operator
    value: ${{ steps.check.outputs.op }}
  kernel:
    description: Its kernel
    value: ${{ steps.check.outputs.kernel }}
  file:
    description: Its source file
    value: ${{ steps.check.outputs.file }}
  line:
    description: Its line
    value: ${{ steps.check.outputs.line }}
  results:
    description: The directory with the JSON, the JUnit files and report.html
    value: ${{ steps.check.outputs.results }}

runs:
  using: composite
  steps:
    - name: Install steptrace
      id: install
      shell: bash
      env:
        STEPTRACE: ${{ inputs.steptrace }}
      run: |
        if [ -z "$STEPTRACE" ]; then
          packages=(gcc g++ pkg-config libhdf5-dev libjson-c-dev libdw-dev libxxhash-dev uthash-dev python3-dev)
          if command -v apt-get >/dev/null && ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
            as_root=(env DEBIAN_FRONTEND=noninteractive)
            [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
            "${as_root[@]}" apt-get update -qq
            "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${packages[@]}"
          fi
          # An environment of its own, which stays off PATH, so that the job's is as the baseline knew it.
          python3 -m venv "$RUNNER_TEMP/steptrace-venv"
          "$RUNNER_TEMP/steptrace-venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
          echo "steptrace=$RUNNER_TEMP/steptrace-venv/bin/steptrace" >>"$GITHUB_OUTPUT"
        fi

    - name: Check the job against its baseline
      id: check
      shell: bash
      env:
        INPUT_STEPTRACE: ${{ inputs.steptrace || steps.install.outputs.steptrace }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_TIME_LIMIT: ${{ inputs.time-limit }}
        INPUT_FIND_COMMIT: ${{ inputs.find-commit }}
        INPUT_GOOD_COMMIT: ${{ inputs.good-commit }}
        INPUT_BUILD: ${{ inputs.build }}
        INPUT_LINK: ${{ inputs.link }}
      run: python3 "$GITHUB_ACTION_PATH/scripts/action.py"

    - name: Upload the report
      if: inputs.artifact != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.check.outputs.results }}

    - name: Pass or fail
      shell: bash
      env:
        VERDICT: ${{ steps.check.outputs.verdict }}
        FAIL_ON_INCONCLUSIVE: ${{ inputs.fail-on-inconclusive }}
      run: |
        echo "steptrace: $VERDICT"
        [ "$VERDICT" = clean ] || [ "$VERDICT,$FAIL_ON_INCONCLUSIVE" = inconclusive,false ]
