from pytest_convergence.report.summary.examples import with_examples as with_examples
