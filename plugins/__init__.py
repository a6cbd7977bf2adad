"""Everything that touches rows: formats, ops and their kernels. Nothing here imports Prefect."""
