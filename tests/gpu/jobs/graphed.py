"""Trains with the forward and backward passes in one CUDA graph."""

import torch
from common import DEVICE, ON_GPU, say
from torch import nn


def capture(work):
    """The gradients must exist and the libraries be warm before the capture, and on a side stream."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        work()
    return graph.replay


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 1)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    batch, result = torch.zeros(32, 64, device=DEVICE), torch.zeros((), device=DEVICE)

    def work():
        optimizer.zero_grad(set_to_none=False)
        loss = (model(batch) - batch[:, :1]).square().mean()
        loss.backward()
        result.copy_(loss.detach())

    launch = capture(work) if ON_GPU else work
    for _ in range(8):
        batch.normal_()
        launch()
        optimizer.step()
        say("loss", result.item())


main()
