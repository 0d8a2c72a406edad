hypothesis: A shorter prompt for refunds answers as well as the long one.
gate: no-regression
arms:
  control: {}
  candidate: {refunds: refunds-short}
score_range: [0, 10]
eval_files: [evals/judge.py]

# The example's own server. A known provider needs neither of these.
model_hosts: ["127.0.0.1:8765"]
prices:
  scripted: {input: 1, output: 4}
  smollm2: {input: 0, output: 0}
