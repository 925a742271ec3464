"""Using a finished student: predictions, exports and GLUE submissions."""

import os

# ONNX Runtime would send Microsoft usage events from a thread of its own. It reads this as it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
