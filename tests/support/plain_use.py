"""Prints an exported folder's logits for some texts, from transformers and from each ONNX file.

python plain_use.py FOLDER < texts.json
"""

import json
import sys
from pathlib import Path

sys.modules["kdbench"] = None  # any import of it now fails

import onnxruntime  # noqa: E402
from transformers import AutoModelForSequenceClassification, AutoTokenizer  # noqa: E402

folder = Path(sys.argv[1])
inputs = AutoTokenizer.from_pretrained(folder)(
    json.load(sys.stdin), truncation=True, padding=True, return_tensors="pt"
)
logits = {"torch": AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.tolist()}
for file in folder.glob("onnx/*.onnx"):
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    logits[file.stem] = onnxruntime.InferenceSession(file).run(None, feed)[0].tolist()
print(json.dumps(logits))
