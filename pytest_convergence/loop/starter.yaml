# Commit the project, then run `convergence loop`. Your checkout and branch stay as they are.
goal: Answer more of the eval's tasks correctly, in ways that carry over to new tasks.

# What the worker may change. The eval, the settings and this file are protected whatever you list.
paths: [starter_agent.py]

eval:
  run: pytest evals
  # target: 0.85  # the pass rate, or the score, at which the work is done

# Any command that edits the files in its working folder. Its brief is on standard input.
worker: claude -p --permission-mode acceptEdits --output-format json

limits:
  rounds: 10
  budget: 5  # dollars
  minutes: 60
