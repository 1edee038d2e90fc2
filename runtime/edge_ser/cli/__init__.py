"""The runtime's commands. Each parses its arguments and calls the library."""

import os

# The matrix products are too small to gain from threads, and idle BLAS threads busy-wait.
# The limit must be set before numpy is imported. Worker processes inherit it.
for _variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")
