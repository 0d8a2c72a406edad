from pytest_convergence.readers.parsing.delimited import DelimitedFile as DelimitedFile
