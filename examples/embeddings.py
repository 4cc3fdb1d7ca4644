"""Embeds three sentences, and prints how alike they are. Takes a model's folder or hub id."""

import sys

import tenslet as ts

name = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
model = ts.models.load(name)
vectors = model.embed(["A cat sits on the mat.", "A kitten rests on a rug.", "Rates rose."])
print(vectors @ vectors.T)
