"""Build, repair and verify Python wheels that hold native code."""

__version__ = "0.1.0"
