"""Prints docs/reference/onnx-operators.md, from the operators that the built package has."""

import tenslet as ts

INTRODUCTION = """\
# ONNX operators

To see whether a file runs, give it to `tenslet run MODEL.onnx --describe`, which lists all that
is unsupported. [Other limits](../onnx.md#what-is-not-supported) apply to every operator.

These {count} operators run. An attribute that is not listed is refused, and so is a value other
than those in parentheses. `tools/onnx_operators.py` prints this page.

| Operator | Attributes |
|---|---|"""


def described(attribute: str) -> str:
    name, _, values = attribute.partition("=")
    return f"`{name}` ({values.replace('|', ', ')})" if values else f"`{name}`"


if __name__ == "__main__":
    operators = ts.onnx.operators()
    print(INTRODUCTION.format(count=len(operators)))
    for name, attributes in operators.items():
        print(f"| {name} | {', '.join(map(described, sorted(attributes)))} |")
