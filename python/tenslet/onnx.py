"""Runs models that other frameworks have exported to ONNX."""

from tenslet._onnx import *  # noqa: F403
