"""What all jobs share: the contracts of ops and formats, tables, recipes and reports.

Nothing here names an op, a format or a job. It finds them through `registry`.
"""
