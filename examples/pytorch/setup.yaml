# Once for each namespace: DNS names for the jobs' pods, and the program that they run.
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: pytorch
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: program
data:
  main.py: |
    """Fits a linear map to made-up data, on every process that torchrun starts."""
    import os

    import torch
    from torch.nn.parallel import DistributedDataParallel

    has_gpus = torch.cuda.is_available()
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if has_gpus else "gloo")
    device = "cuda" if has_gpus else "cpu"
    model = DistributedDataParallel(torch.nn.Linear(64, 64).to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(int(os.environ["STEPS"])):
        inputs = torch.randn(256, 64, device=device)
        loss = torch.nn.functional.mse_loss(model(inputs), 2 * inputs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 500 == 0 and torch.distributed.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    torch.distributed.destroy_process_group()
