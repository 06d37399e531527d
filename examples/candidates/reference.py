import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.relu(x + y)


def get_inputs():
    return [torch.randn(1 << 16), torch.randn(1 << 16)]


def get_init_inputs():
    return []
