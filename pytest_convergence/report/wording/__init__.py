"""The gate's findings in sentences. The modules' tables have an entry for each kind of finding."""
