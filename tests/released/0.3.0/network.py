import torch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(2, 6), torch.nn.Tanh(), torch.nn.Linear(6, 1)
        )

    def forward(self, batch):
        return self.layers(batch.scaled).squeeze(-1)
