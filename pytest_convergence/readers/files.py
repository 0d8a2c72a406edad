from pytest_convergence.readers.parsing.files import json_values as json_values
from pytest_convergence.readers.parsing.files import lines_from_end as lines_from_end
from pytest_convergence.readers.parsing.files import where as where
