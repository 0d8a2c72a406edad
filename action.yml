name: pytest-convergence
description: Run evals, gate the pull request on them, comment the report and upload the results.
branding:
  icon: check-circle
  color: green

inputs:
  evals:
    description: The files or folders that pytest runs.
    default: evals
  arms:
    description: >-
      Two arms or more, such as `control,candidate`, are compared within this checkout. One arm is
      compared with itself on the base commit. Empty means the first arm of the settings.
    default: ""
  seeds:
    description: Repetitions of each task. Empty means the `seeds` setting.
    default: ""
  gate:
    description: "`no-regression`, `promote` or `none`."
    default: no-regression
  args:
    description: More arguments for pytest, such as `--jobs 16`.
    default: ""
  install:
    description: >-
      Shell commands that install the project, such as `pip install -e .`. They run in a fresh
      virtual environment, once for the checkout and once for the base commit. Empty means the
      `install` setting.
    default: ""
  eval-files:
    description: >-
      More files, folders or patterns that belong to the evals, such as graders and data. The base
      commit gets the pull request's version of them, so never name the system under test.
    default: ""
  base:
    description: The commit, branch or tag to compare with. Empty means the event's base.
    default: ""
  required-env:
    description: Variables that must not be empty, such as an API key that forks do not get.
    default: ""
  suite:
    description: >-
      Keeps the comments, artifacts and caches of several suites apart. Empty means the `suite`
      setting, else `default`.
    default: ""
  shard:
    description: Run only this part, such as `1/4`, and upload it for a later job with `merge`.
    default: ""
  merge:
    description: Run nothing, but download the suite's shards and gate their union.
    default: "false"
  cache:
    description: Keep trials, answers and the history in the Actions cache, which forks can read.
    default: "true"
  comment:
    description: Post the report on the pull request.
    default: "true"
  token:
    description: For the comment. It needs permission to write pull requests.
    default: ${{ github.token }}
  working-directory:
    description: Where the commands run.
    default: .
  source:
    description: What pip installs pytest-convergence from. Empty means this action's own folder.
    default: ""

outputs:
  verdict:
    description: "`better`, `worse`, `tie`, `inconclusive`, `not-verified`, or `none` for one arm."
    value: ${{ steps.gate.outputs.verdict || 'not-verified' }}
  passed:
    description: "`true` if the gates passed."
    value: ${{ steps.gate.outputs.passed || 'false' }}
  report:
    description: The path of report.md. report.json, report.html and trials.jsonl are beside it.
    value: ${{ steps.gate.outputs.report }}

# Inputs reach commands through variables only, so that none is ever read as shell.
runs:
  using: composite
  steps:
    - id: setup
      name: Install pytest-convergence
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
      run: |
        work=$(mktemp -d "$RUNNER_TEMP/convergence.XXXXXX")
        python3 -I -m venv "$work/venv"
        "$work/venv/bin/pip" wheel --quiet --no-deps -w "$work/wheel" "${SOURCE:-$GITHUB_ACTION_PATH}"
        "$work/venv/bin/pip" install --quiet "$work"/wheel/*.whl
        echo "work=$work" >> "$GITHUB_OUTPUT"

    - id: plan
      name: Check the inputs, and fetch the base commit
      shell: bash
      env:
        WORK: ${{ steps.setup.outputs.work }}
        INPUTS: ${{ toJSON(inputs) }}
      run: exec "$WORK/venv/bin/python" -I -m pytest_convergence.github.action prepare

    - name: Install the project
      shell: bash
      env:
        WORK: ${{ steps.setup.outputs.work }}
      run: exec "$WORK/venv/bin/python" -I -m pytest_convergence.github.action install

    - name: Restore the base commit's trials
      if: steps.plan.outputs.trials-key
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.plan.outputs.cache }}/trials
        key: ${{ steps.plan.outputs.trials-key }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.plan.outputs.trials-key }}

    - name: Restore the model's answers
      if: steps.plan.outputs.answers-key
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.plan.outputs.cache }}/answers
        key: ${{ steps.plan.outputs.answers-key }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.plan.outputs.answers-key }}

    - name: Restore the history
      if: steps.plan.outputs.history-key
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.plan.outputs.cache }}/history
        key: ${{ steps.plan.outputs.history-key }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.plan.outputs.history-key }}

    - name: Download the shards
      if: inputs.merge == 'true'
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ steps.plan.outputs.artifact }}.shard-*
        path: ${{ steps.setup.outputs.work }}/shards

    - id: gate
      name: Run the evals and gate them
      shell: bash
      env:
        WORK: ${{ steps.setup.outputs.work }}
      run: exec "$WORK/venv/bin/python" -I -m pytest_convergence.github.action gate

    - name: Save the trials
      if: >-
        !cancelled() && steps.plan.outputs.trials-key && steps.gate.outputs.trials == 'true'
      continue-on-error: true
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.plan.outputs.cache }}/trials
        key: ${{ steps.plan.outputs.trials-key }}${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the model's answers
      if: >-
        !cancelled() && steps.plan.outputs.answers-key && steps.gate.outputs.answers == 'true'
      continue-on-error: true
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.plan.outputs.cache }}/answers
        key: ${{ steps.plan.outputs.answers-key }}${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the history
      if: >-
        !cancelled() && steps.plan.outputs.history-key && steps.gate.outputs.history == 'true'
      continue-on-error: true
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.plan.outputs.cache }}/history
        key: ${{ steps.plan.outputs.history-key }}${{ github.run_id }}-${{ github.run_attempt }}

    # A full quota must not fail a gate that passed. The merge notices a shard that is missing.
    - name: Upload the results
      if: always() && steps.gate.outcome != 'skipped'
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.plan.outputs.artifact }}
        path: |
          ${{ steps.setup.outputs.work }}/results
          !${{ steps.setup.outputs.work }}/results/runs
        if-no-files-found: error
        overwrite: true

    - name: Comment on the pull request
      if: >-
        !cancelled() && steps.setup.outputs.work && inputs.comment == 'true' && !inputs.shard
      continue-on-error: true
      shell: bash
      env:
        WORK: ${{ steps.setup.outputs.work }}
        SUITE: ${{ steps.plan.outputs.suite || inputs.suite }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: >-
        exec "$WORK/venv/bin/python" -I -m pytest_convergence comment "$WORK/results"
        --suite="$SUITE" --even-without-report
