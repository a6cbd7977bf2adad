"""python run_model.py MODEL ROWS prints each output for a tab-separated file with a header."""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
with open(sys.argv[2], encoding="utf-8") as file:
    header, *rows = (line.rstrip("\n").split("\t") for line in file)
columns = dict(zip(header, np.array(rows, object).T, strict=True))
results = session.run(None, {each.name: columns[each.name] for each in session.get_inputs()})
for output, values in zip(session.get_outputs(), results, strict=True):
    print(output.name, *values.ravel().tolist())
