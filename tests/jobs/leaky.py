"""Spreads the secrets of its environment as careless scripts do, and overflows in step 4."""

import os
import sys
import types
import urllib.parse

os.environ["DOTENV_API_KEY"] = "dotenv-" + "Plant3d" * 2  # as load_dotenv does
taken = os.environ.pop("POPPED_TOKEN", None)

import torch  # noqa: E402

config = types.SimpleNamespace(environment=dict(os.environ), arguments=sys.argv, last=None)
database = urllib.parse.urlsplit(os.environ.get("DATABASE_URL", ""))
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD([{"params": model.parameters(), "login": os.environ.get("HF_TOKEN")}], 0.1)
assert sys.argv[1] == f"--token={os.environ['HF_TOKEN']}"
assert os.environ["OUTPUT"] == f"runs/{os.environ['HF_TOKEN']}"
scales, requests = {}, {}
for step, url in enumerate(f"{os.environ['SIGNED']}&shard={index}" for index in range(6)):
    if step == 1:
        os.environ["LATE_TOKEN"] = "late-" + "Plant3d" * 2
    requests = {name: f"{step}:{value}" for name, value in os.environ.items() if "Plant3d" in value}
    config.last = [
        step,
        taken,
        url,
        database.password,
        urllib.parse.quote(os.environ["DB_PASSWORD"], safe=""),
    ]
    scales[os.environ["HF_TOKEN"]] = scales.get(os.environ["HF_TOKEN"], torch.ones(1)) * 1.5
    loss = model(torch.randn(2, 4) * scales[os.environ["HF_TOKEN"]]).square().mean()
    loss = loss * (1e39 if step == 4 else 1)
    loss.backward()
    optimizer.step()
    if not loss.isfinite():
        raise RuntimeError(f"cannot go on with {config.last} and {requests}")
