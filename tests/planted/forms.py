"""The faults that can be planted: the code of each, and what a right verdict says about it.

Code goes into the slots that the templates mark with `#: NAME`. `#@ blame` marks the line to be named.
"""

from dataclasses import dataclass, field

ANY = "any"  # the fault does not decide this field


@dataclass
class Form:
    kind: str
    name: str
    code: dict
    op: str | None = None
    kernel: str | None = None
    line: str | None = "blame"  # a mark
    module: str = ANY  # a part of the model, or "layer" for the one that was drawn
    runs: tuple = (1,)  # bisect is given the bad run alone, or a good one too
    ranks: tuple = (1,) * 7 + (2,)
    flags: tuple = ()  # of record
    steps: range | None = None
    fixed: dict = field(default_factory=dict)  # settings that the fault needs
    in_both: bool = False  # the good run has the code too, with the fault switched off
    is_mock: bool = False
    needs_tokens: bool = False
    on_every_rank: bool = False
    in_backward: bool = False  # it changes only gradients, which a scaler's routine overflow discards
    is_at_start: bool = False  # before the loop, and so in step 0


FORMS = []
OPTIONS = set(Form.__dataclass_fields__)
HANGS = ("--hang-timeout", "5", "--on-hang", "kill")
ONCE = {"CHECKPOINTS": False}  # the layer's code has effects, and must not run again in the backward pass
LATER = range(1, 8)  # between two steps


def kind(name, **shared):
    """A form's keywords are its options and its slots."""

    def add(form, op=None, **given):
        given = shared | given
        options = {key: given.pop(key) for key in OPTIONS & set(given)}
        if "#@ blame" in given.get("layer", ""):
            options.setdefault("module", "layer")
        if "between" in given:
            options.setdefault("steps", LATER)
        FORMS.append(Form(name, form, given, op, **options))

    return add


def when(*lines, condition="due()"):
    """The last line is to blame, unless another is marked."""
    marked = any("#@" in line for line in lines)
    return "\n    ".join([f"if {condition}:", *lines]) + ("" if marked else "  #@ blame")


def here(*lines):
    return when(*lines, condition="due(self)")


def in_data(line):
    return f"if FAULTY and RANK == FAULTY_RANK:\n    {line}"


def in_sample(line):
    return when(line, condition="FAULTY and RANK == FAULTY_RANK and index == SAMPLE")


def fused(trouble):
    return f'operators.mood.trouble = "{trouble}" if due(self) else None\nx = ops.fused(x)  #@ blame'


def device(blame, wait="mock.join()", block="128", stride="4", checks=False, kernel=None):
    """A gain that kernels compute from the layer's input, on two streams."""
    lines = {
        "start": "self.peaks.copy_(x.detach().flatten()[:16].tanh().abs().view(4, 4) + 1)",
        "clear": "self.staged.zero_(), self.halves.zero_(), self.squares.zero_()",
        "fork": "with mock.on_side_stream():",
        "stage": "    ops.scale(self.staged, self.peaks, 0.5)",
        "wait": wait,
        "choose": f"operators.mood.kernel = {kernel!r} if due(self) else None",
        "scale": f"ops.scale(self.halves, self.staged, 0.5, {block})",
        "reset": "operators.mood.kernel = None",
        "square": f"ops.square(self.squares, self.halves, {stride}, {checks})",
        "end": "mock.synchronize()",
        "use": "x = x * (1 + 0.1 / self.squares.mean())",
    }
    return {
        "first": 'ctypes.CDLL("libblas_double.so.13", ctypes.RTLD_GLOBAL)',  # ahead of the real cuBLAS
        "helpers": "import mock_operators as mock",
        "members": "self.peaks, self.staged, self.halves, self.squares = map(torch.zeros, [(4, 4)] * 4)",
        "layer": "\n".join(line + "  #@ blame" * (name == blame) for name, line in lines.items()),
        "is_mock": True,
        "in_both": True,
        "fixed": ONCE,
    }


add = kind("input", runs=(2,))
add("relabelled", files=in_data("stored[1][SAMPLE] = (stored[1][SAMPLE] + 1) % CLASSES"), line="loader")
add("duplicate", files=in_data("stored[0][SAMPLE] = stored[0][-1]"), line="loader")
add(
    "leaked",
    "aten.copy_",
    data=in_data("samples.inputs[SAMPLE] = held_out.inputs[0]  #@ blame"),
    is_at_start=True,
)
add("augmented", "aten.flip", batch=when("inputs = inputs.flip(-1)"))
add("from_numpy", "aten.lift_fresh", batch=when("inputs = torch.from_numpy(np.roll(inputs.numpy(), 1, -1))"))

add = kind("rng", runs=(2,))
add("extra_draw", "aten.rand", layer=here("torch.rand(3)"), fixed=ONCE)
add("python_draw", between=when("random.shuffle([1, 2, 3])"))
add("numpy_draw", batch=when("np.random.permutation(5)"))
add("reseeded", between=when("torch.manual_seed(7)"))
add(
    "other_generator",
    "aten.randn",
    first='os.environ["PLANTED_WHOLE_TORCH"] = "1"',  # torch.Generator needs it
    members="self.generator = torch.Generator().manual_seed(index)",
    layer="source = self.generator if due(self) else None\n"
    "x = x + 0.1 * torch.randn(x.shape, generator=source)  #@ blame",
    in_both=True,
    fixed=ONCE,
)

add = kind("state", runs=(2,))
add("learning_rate", between=when('optimizer.param_groups[0]["lr"] *= 3'))
add("decayed_weight", "aten.mul_", between=when("weight.data.mul_(0.99)"))
add("eval_mode", between=when("layer.eval()"))
add(
    "reset_moment",
    "aten.zero_",
    between=when("[*optimizer.state[weight].values()][-1].zero_()"),
    steps=range(3, 8),
)
add(
    "stale_gradients", "aten.add_", between=when("keeps_gradients = True", "pass  #@ unused"), line="backward"
)
add(
    "initial_weights",
    "aten.fill_",
    start=when("nn.init.constant_(weight[0], 0.1)", condition="FAULTY"),
    is_at_start=True,
    on_every_rank=True,
)

add = kind("compute", runs=(2,))
add(
    "argument",
    "aten.leaky_relu",
    layer="x = F.leaky_relu(x, 0.2 if due(self) else 0.3)  #@ blame",
    in_both=True,
)
add("extra_operator", "aten.clamp", layer=here("x = x.clamp(-0.5, 0.5)"))
add("missing_operator", "aten.tanh", layer=when("x = x.tanh() * 1", condition="not due(self)"), in_both=True)
add("lower_precision", "aten._to_copy", layer=here("x = x.bfloat16().float()"))
add("flipped_bit", "planted.fused", layer=fused("flip"), in_both=True, fixed=ONCE)
add("scaled_gradient", "aten.mul", layer=here("x.register_hook(lambda gradient: gradient * 0.9)"), module=ANY)

add = kind("non_finite")
add("logarithm", "aten.log", layer=here("x = x + (x - x.mean()).log()"))
add("zero_variance", "aten.div", layer=here("x = x / (x - x.detach()).std().detach()"))
add("overflow", "aten.exp", layer=here("x = x * (200 * x.abs() + 100).exp()"))
add("half_overflow", "aten._to_copy", layer=here("x = (x * 1e6).half().float() / 1e6"))
add(
    "root_of_zero", "aten.div", layer=here("x = x + (x - x.detach()).square().sum().sqrt()"), in_backward=True
)
add(
    "masked_row",
    "aten._softmax",
    layer=here(
        'scores = x.masked_fill(torch.ones_like(x, dtype=bool), float("-inf"))', "x = x + scores.softmax(-1)"
    ),
)
add("corrupt_sample", files=in_data('stored[2][SAMPLE] = float("nan")'), line="loader")
add(
    "dormant",
    "aten.div",
    members='self.register_buffer("average", torch.zeros(()))',
    layer=here("self.average += x.detach()[:0].sum() / 0")
    + "\nif progress.step >= STEP + 3:\n    x = x + self.average",
    steps=range(5),
    fixed=ONCE,
)
add(
    "normalised_gradient",
    "aten.div_",
    gradients=when("weight.grad.div_((weight.grad * 0).norm())"),
    in_backward=True,
)

add(
    "after_overflow",
    "aten.div",
    layer=here("x = x + (x - x.detach()).square().sum().sqrt()"),
    steps=range(1, 5, 3),  # just after a routine overflow
    fixed={"LASTING": True, "TRAPS": ("scaler", "masks")},
)

add = kind("bad_index")
add(
    "token",
    "aten.embedding",
    files=in_data("stored[0][SAMPLE, 2] = TOKENS"),
    line="stem",
    module="stem",
    needs_tokens=True,
)
add("label", "aten.nll_loss_forward", files=in_data("stored[1][SAMPLE] = -1"), line="loss")
add("gather", "aten.gather", layer=here("x = x.gather(-1, x.argsort(-1) + 1)"))
add("positions", "aten.index_select", layer=here("x = x.index_select(1, torch.arange(1, x.shape[1] + 1))"))
add("permutation", "aten.index", layer=here("x = x[torch.arange(BATCH) * 2]"))

add = kind("fault")
add("null_pointer", layer=here("ctypes.string_at(8)"), module=ANY)
add("abort", "planted.fused", layer=fused("abort"))
add("illegal_address", "planted.scale", kernel="mock_trap", **device("scale", kernel="mock_trap"))
add("device_assert", "planted.scale", kernel="mock_assert", **device("scale", kernel="mock_assert"))

add = kind("library_error", runs=(1, 1, 2))
BAD_STRIDE = "2 if due(self) else 4"
add("ignored_status", "cublasSgemm_v2", **device("square", stride=BAD_STRIDE))
add("raised_status", "cublasSgemm_v2", **device("square", stride=BAD_STRIDE, checks=True))
add(
    "refused_launch",
    "planted.scale",
    kernel="mock_scale",
    **device("scale", block="4096 if due(self) else 128"),
)

add = kind("exception")
add("shapes", "aten.mm", layer=here("x = x.flatten(1) @ torch.ones(3, 3)"))
add("view", "aten.view", layer=here("x = x.contiguous().view(7, -1)"))
add("missing_key", layer=here('x = x * {"gain": 2}["scale"]'), module=ANY)
add("unreadable_sample", sample=in_sample('raise OSError("the sample is unreadable")'))
add(
    "in_backward",
    "aten.dot",
    layer=here("x.register_hook(lambda gradient: gradient.flatten().dot(torch.ones(3)))"),
    module=ANY,
)
add("while_logging", between=when('print(f"{losses:.3f}")'))

add = kind("unseen_write", runs=(1, 1, 2), module=ANY, fixed=ONCE)
VARIANCES = 'self.register_buffer("variances", torch.ones(4))'
add(
    "numpy_nan",
    layer="x = x.contiguous() * 1\n" + here('x.detach().numpy().flat[3] = float("nan")'),
    in_both=True,
)
add(
    "overrun",
    members="self.workspace = torch.zeros(16)",
    layer="self.workspace.fill_(1)\nsource = np.full(16, -0.5, np.float32)\n"
    "ctypes.memmove(self.workspace.data_ptr(), source.ctypes.data, 40 if due(self) else 32)  #@ blame\n"
    "x = x * self.workspace[8:].sqrt().mean() + 0.1 * self.workspace[:8].mean()",
    in_both=True,
)
add(
    "dormant_buffer",
    members=VARIANCES,
    layer=here("self.variances.numpy()[1] = -1")
    + "\nif progress.step >= STEP + 2:\n    x = x / self.variances.sqrt().mean()",
    in_both=True,
    steps=range(6),
)
add(
    "wild_index",
    layer="order = torch.arange(BATCH)\n"
    + here("ctypes.memset(order.data_ptr() + 8, 0x7F, 2)")
    + "\nx = x[order]",
    in_both=True,
)
add("shared_array", layer="x = x * 1\n" + here("x.detach().numpy()[0] *= 0.5"), in_both=True, runs=(2,))

add = kind("uninitialised_read", runs=(1, 1, 2), flags=("--deterministic",))
ROWS = here("rows = torch.empty(x.shape)  #@ blame", "rows[:-1] = x[:-1]", "x = rows")
add("last_row", "aten.empty", layer=ROWS)
add(
    "accumulator",
    "aten.empty_like",
    layer=here("total = torch.empty_like(x)  #@ blame", "total += x", "x = total"),
)
add(
    "gradient",
    "aten.new_empty",
    helpers="def all_but_first(gradient):\n    result = gradient.new_empty(gradient.shape)  #@ blame\n"
    "    result[1:] = gradient[1:]\n    return result",
    layer=here("x.register_hook(all_but_first)  #@ unused"),
    in_backward=True,
)
add("leftovers", "aten.empty", layer=ROWS, flags=(), runs=(2,), fixed=ONCE)

add(
    "buffer",
    "aten.empty",
    members='self.register_buffer("offsets", torch.empty(2000) if FAULTY else torch.zeros(2000))  #@ blame',
    layer="if due(self):\n    x = x + 0.1 * self.offsets.view(torch.uint8).float().mean()",
    flags=(),
    runs=(2,),
    in_both=True,
    on_every_rank=True,
    is_at_start=True,
)

add = kind("control_flow", module=ANY, steps=range(3, 7), fixed=ONCE)
add(
    "unused_mask",
    members="self.masks = []",
    layer="self.masks.append(torch.rand(x.shape) > 0.1)\n"
    + when("x = x * self.masks.pop()  #@ unused", condition="not due(self)").replace(":\n", ":  #@ blame\n"),
    end='if layer.masks:\n    raise RuntimeError("a mask was never used")',
)
add(
    "early_return",
    members="self.in_flight = {}",
    layer="self.in_flight[progress.step] = x.shape\nif due(self):  #@ blame\n"
    "    return x + 0 * sum(each.sum() for each in self.parameters())\n"
    "del self.in_flight[progress.step]",
    between='if progress.step == STEP + 2:\n    assert not layer.in_flight, "still in flight"',
    fixed=ONCE | {"LASTING": False},
)
add(
    "extra_request",
    members="self.requests = collections.deque()",
    layer="self.requests.append(1)\nif due(self):  #@ blame\n    self.requests.append(2)\n"
    "self.requests.popleft()",
    between='if progress.step == STEP + 2 and len(layer.requests) > 0:\n    raise ValueError("unanswered")',
)

add = kind("collective_mismatch", ranks=(2, 2, 3), flags=HANGS, steps=LATER, module=ANY)
add("skipped", report="if not due():  #@ blame\n    dist.broadcast(torch.zeros(3), 0)", op=ANY)
add("extra_barrier", between="if due():  #@ blame\n    dist.barrier()", op=ANY)
add("size", report="dist.all_reduce(torch.ones(5 if due() else 4))  #@ blame", op=ANY)
add(
    "reduction",
    report="present = torch.ones(4)\n"
    "dist.all_reduce(present, dist.ReduceOp.MAX if due() else dist.ReduceOp.SUM)  #@ blame\n"
    'assert present.min() == RANKS, "a rank is missing"',
    op=ANY,
)
add(
    "in_layer",
    layer="if not due(self):  #@ blame\n    dist.all_reduce(x.detach().mean((0, 1)))",
    op=ANY,
    fixed=ONCE,
)

add = kind("stuck", flags=HANGS)
add("sleep", layer=here("time.sleep(600)"), module=ANY)
add("deadlock", between=when("lock = threading.Lock()", "lock.acquire()", "lock.acquire()"))
add("loader", sample=in_sample("time.sleep(600)"))
add("operator", "planted.fused", layer=fused("block"))
add("kernel", "planted.scale", kernel="mock_spin", **device("scale", kernel="mock_spin"))

add = kind("replica_drift", ranks=(2, 2, 3))
add("weight", "aten.mul_", between=when("weight.data.mul_(0.99)"))
add("clipped_gradient", "aten.clamp_", gradients=when("weight.grad.clamp_(-1e-4, 1e-4)"), in_backward=True)
add("learning_rate", between=when('optimizer.param_groups[0]["lr"] *= 2'), ranks=(3,))
add(
    "own_noise",
    "aten.randn_like",
    between=when("weight.data += 0.01 * torch.randn_like(weight)", condition="due(on_every_rank=True)"),
    on_every_rank=True,
)

add = kind("nondeterministic", runs=(2,), fixed=ONCE | {"LASTING": True})
add("noise", "planted.jitter", layer=here("x = ops.jitter(x)"))
add("atomics", "planted.atomic_sum", layer=here("x = ops.atomic_sum(x)"))
add(
    "in_backward",
    "planted.atomic_sum",
    layer=here("x.register_hook(lambda gradient: ops.atomic_sum(gradient))"),
    module=ANY,
)

add = kind("race", runs=(1, 1, 2), kernel="mock_scale")
add("read_too_early", "planted.scale", **device("scale", wait="if not due(self):\n    mock.join()"))
add(
    "overwritten_too_early",
    "planted.scale",
    **device("stage", wait="if due(self):\n    ops.scale(self.peaks, self.peaks, 0.0)\nmock.join()"),
)

add = kind("dead_rank", ranks=(2, 2, 3), line=None, module=ANY, flags=HANGS)
KILL = ('if os.path.exists("recording"):', "    os.kill(os.getpid(), signal.SIGKILL)")
add("in_forward", layer=here(*KILL))
add("before_update", gradients=when(*KILL))
add("in_every_run", between=when("os.kill(os.getpid(), signal.SIGKILL)"))

FORMS += [Form("healthy", "plain", {}, line=None, runs=(1, 1, 2), ranks=(1, 1, 1, 1, 2))] * 7
kind("healthy", line=None, runs=(1, 1, 2))("two_streams", **device(None))
