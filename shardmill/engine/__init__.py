"""Running a plan on blocks of rows: the fit, the write and the exchange between tasks."""
