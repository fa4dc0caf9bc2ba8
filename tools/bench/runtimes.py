"""The ways to run an exported model. Each gives a function that runs it once and returns its first result."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import zoo

Arrays = dict[str, Any]
Run = Callable[[Arrays], Any]


def in_keyway(path: Path) -> Run:
    keyway = importlib.import_module("keyway")  # The caller has put the build's package on the path.

    model = keyway.load(path)

    def run(inputs: Arrays) -> Any:
        with keyway.inference_mode():
            return model(**inputs).numpy()

    return run


def in_pytorch(module: torch.nn.Module, device: str) -> Run:
    """Like Keyway's, the time includes moving the inputs to the device and the result back."""
    device = device if device.startswith("cuda") else "cpu"
    module.to(device)

    def run(inputs: Arrays) -> Any:
        with torch.inference_mode():
            return module(**{name: torch.from_numpy(array).to(device) for name, array in inputs.items()}).cpu().numpy()

    return run


def in_onnx_runtime(path: Path, threads: int) -> Run:
    import onnxruntime  # Only a run on the CPU needs it.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def in_openvino(folder: Path, threads: int, fixed: Arrays | None = None, precision: str = "f32") -> Run:
    """It is faster if it is told that the inputs always have the shapes of `fixed`. Unasked, it would use bfloat16."""
    import openvino

    model = openvino.convert_model(zoo.as_program(folder))
    if fixed:
        model.reshape({name: list(array.shape) for name, array in fixed.items()})
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
