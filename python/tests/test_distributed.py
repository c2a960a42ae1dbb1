import torch
from torch import distributed, multiprocessing, nn

from warpsmith.torch import accelerate, report


def network(device):
    torch.manual_seed(2)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=4), nn.Conv2d(4, 6, 1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 5))
    return model.to(device, torch.float64, memory_format=torch.channels_last)


def train(model, device, part):
    torch.manual_seed(3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(4):
        x, labels = torch.randn(8, 3, 6, 6, dtype=torch.float64), torch.randint(5, (8,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[part].to(device)), labels[part].to(device)).backward()
        optimizer.step()


def worker(rank, device, folder):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    model = accelerate(network(device), force=True)
    train(nn.parallel.DistributedDataParallel(model), device, slice(rank, None, 2))
    x = torch.ones(1, 3, 6, 6, dtype=torch.float64, device=device)
    assert [layer.on_warpsmith for layer in report(model, x)] == [True] * 4
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_over_gloo_train_as_one_does(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.spawn(worker, (device, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for alone in (network(device), accelerate(network(device), force=True)):
        assert not torch.equal(alone[0].weight, first["0.weight"])
        train(alone, device, slice(None))
        torch.testing.assert_close(first, alone.state_dict(), rtol=1e-10, atol=1e-13)
