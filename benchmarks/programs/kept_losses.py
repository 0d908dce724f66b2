"""Keep each step's loss, and so its graph: 266 kB of saved tensors."""

import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh(), torch.nn.Linear(128, 128))
losses = []


def step():
    losses.append(model(torch.ones(260, 128)).sum())


for _ in range(1000):
    step()
    time.sleep(0.01)
