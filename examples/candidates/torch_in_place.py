import torch


class ModelNew(torch.nn.Module):
    def forward(self, x, y):
        return x.add_(y).relu_()
