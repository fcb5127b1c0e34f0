"""The cuda engine, which compiles the generated kernels with NVRTC and launches them with CuPy."""

INSTALL_HINT = 'install the extra that fits the driver, as in `uv sync --extra cuda13` or `pip install ".[cuda12]"`'
