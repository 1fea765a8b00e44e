"""A job that does what a guest could spoil, and prints all that it sees. It ends by handing the adapter
something that it must give up on."""

import functools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import warnings

import torch

touched = []


class Raising:
    __slots__ = ("absent", "shadowed")

    @property
    def __class__(self):
        touched.append("__class__")
        raise SystemExit("__class__")

    @property
    def __dict__(self):
        touched.append("__dict__")
        raise SystemExit("__dict__")


class Shuffled(list):
    def __iter__(self):
        touched.append("__iter__")
        return iter(random.sample(self[:], len(self)))


class Lazy(dict):
    def __len__(self):
        touched.append("__len__")
        raise NotImplementedError


class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        touched.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


class Hollow(torch.Tensor):
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (3, 3))

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


class Unspeakable(Exception):
    def __repr__(self):
        raise self


class Fragile(torch.nn.Linear):
    def parameters(self, recurse=True):
        raise Unspeakable


class Timeout(Exception):
    pass


class Impatient(torch.nn.Linear):
    """An alarm goes off while its parameters are listed, which only the adapter does, or else in the call."""

    def ring(self):
        if signal.getsignal(signal.SIGALRM) is not signal.SIG_IGN:
            signal.raise_signal(signal.SIGALRM)

    def parameters(self, recurse=True):
        self.ring()
        return super().parameters(recurse)

    def forward(self, x):
        self.ring()


def on_alarm(message, number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise Timeout(message)


def odd_things():
    ring = {"list": Shuffled([1, 2, 3]), "dict": Lazy(a=1), "object": Raising()}
    ring["ring"] = ring
    with warnings.catch_warnings(action="ignore"):
        return [
            *(ring, Hollow(), torch.ones(2).as_subclass(Loud)),
            *(torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), torch.eye(2).to_sparse_csr()),
            *(torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), torch.ones(2).to_mkldnn()),
            *(torch.ones(2, dtype=torch.complex64).conj(), torch._efficientzerotensor(3)),
            torch.ones(2).expand(1 << 40, 2),
        ]


def in_child(model):
    model(torch.ones(4)).sum().backward()
    print("child", model(torch.ones(4)).sum().item().hex(), flush=True)


def look_around():
    with open("/proc/self/status") as status:
        print([line for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))])
    listing = subprocess.run(["ls", "/proc/self/fd"], close_fds=False, capture_output=True, check=True)
    print(
        "inherited", len(listing.stdout.split()), sys.modules["sitecustomize"].MARK, os.environ["LD_PRELOAD"]
    )
    print("read", repr(sys.stdin.readline()), flush=True)


def main():
    torch.manual_seed(0)
    random.seed(0)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    loader = torch.utils.data.DataLoader(torch.randn(8, 4), shuffle=True, num_workers=1)
    things = odd_things()
    touched.clear()
    profiler = torch.profiler.profile(acc_events=True)
    for step, x in enumerate(loader):
        if step in (2, 4):
            profiler.start() if step == 2 else profiler.stop()
        loss = model(x).square().mean() * random.random()
        loss.backward()
        optimizer.step()
        print(step, loss.item().hex(), flush=True)
        if step in (5, 6):
            context = multiprocessing.get_context("fork" if step == 5 else "spawn")
            child = context.Process(target=in_child, args=(torch.nn.Linear(4, 4),))
            child.start()
            child.join()
    print(sorted((each.key, each.count) for each in profiler.key_averages()), touched, len(things))
    look_around()
    impatient = Impatient(4, 4)
    signal.signal(signal.SIGALRM, functools.partial(on_alarm, "too slow"))
    try:
        impatient(x)
    except Timeout as error:
        print(error)
    fragile = Fragile(4, 4)
    optimizer.add_param_group({"params": [fragile.weight]})
    print(fragile(x).sum().item().hex())
    sys.exit(5)


if __name__ == "__main__":
    main()
