"""The least that Python does to run an exported model once: first_result.py MODEL.pt2 INPUTS OUTPUTS"""

import sys

import torch
from safetensors.torch import load_file, save_file

model, inputs, outputs = sys.argv[1:]
module = torch.export.load(model).module()
with torch.inference_mode():
    save_file({"output_0": module(**load_file(inputs))}, outputs)
