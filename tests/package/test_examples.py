"""The examples that need more than an installed package."""

import sys

from consumer import BUILD, EXAMPLES, run


def test_beside_pytorch():
    output = run(sys.executable, EXAMPLES / "beside_pytorch.py", PYTHONPATH=str(BUILD / "python"))
    assert "agree" in output


def test_a_short_piece_of_fashion_mnist():
    output = run(BUILD / "bin/fashion_mnist", "150")
    assert float(output.rpartition(": ")[2].strip("%\n")) > 80
