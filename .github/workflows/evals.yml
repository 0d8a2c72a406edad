# The required check: each pull request's evals against its base commit.
# To use it elsewhere, point `uses: ./` at your copy of the action and change the inputs.
name: Evals

# No path or branch filter on pull requests: a required check that never starts blocks for ever.
on:
  pull_request:
  merge_group:
  push:
    branches: [main] # saves the trials that later pull requests reuse

permissions:
  contents: read
  pull-requests: write

# One run at a time for a pull request, so that two never race to comment.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  # No `if:` on this job: GitHub counts a skipped job as a pass.
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: ./
        with:
          evals: examples/research_agent
          eval-files: examples/research_agent/rubric.py
          arms: candidate
