"""The cuda engine: the generated source, built by NVRTC and launched with CuPy."""

INSTALL_HINT = 'install the extra that fits the driver, as in `uv sync --extra cuda13` or `pip install ".[cuda12]"`'
