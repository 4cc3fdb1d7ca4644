"""Pretrained models, from their Hugging Face folders or hub ids."""

from tenslet._models import *  # noqa: F403
