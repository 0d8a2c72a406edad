from pytest_convergence.readers.parsing.cells import column_key as column_key
