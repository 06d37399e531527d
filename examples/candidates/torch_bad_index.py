import torch


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        return (x + y).relu()[torch.arange(len(x), device=x.device) + 1]
