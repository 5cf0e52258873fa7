"""Writes a PyTorch model as torch.onnx, and samples as samples.npy. Put your own in the place of these."""

import numpy as np
import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 16, 3, stride=2, padding=1),
    nn.BatchNorm2d(16),
    nn.Hardswish(),
    nn.Conv2d(16, 16, 3, padding=1, groups=16),
    nn.ReLU6(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(16, 10),
)
samples = torch.rand(100, 3, 32, 32)

torch.onnx.export(model.eval(), (samples[:1],), "torch.onnx")
np.save("samples.npy", samples.numpy())
