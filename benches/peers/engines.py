"""Times whole models on one engine, in a process of its own. It answers as `contenders` does.

A line names a model as `infer resnet50 1x3x224x224` or `train gpt2 2x128`. An input of four dimensions
means a model of timm, and one of two means tokens for a model of Transformers. The weights are seeded.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch

from .contenders import microseconds

# The models of text are smaller than the published ones, so that a run takes minutes.
TEXT_SIZES = {
    "vocab_size": 8192,
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_attention_heads": 6,
    "num_hidden_layers": 6,
}

# The largest relative error. Rounding flips a few ReLUs and maxima, which moves gradients far more.
RESULT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 5e-2

Step = Callable[[], object]


def image_model(name: str, shape: list[int]) -> tuple[Any, Any]:
    import timm

    model, images = timm.create_model(name), torch.randn(shape)
    for label, parameter in model.named_parameters():
        if parameter.dim() == 1 and label.endswith(("weight", "gamma")):
            # A gamma of zero would hide its whole branch from the check.
            torch.nn.init.uniform_(parameter, 0.3, 0.7)
    # With the initial statistics the activations would fade to denormals, which are slow.
    torch.optim.swa_utils.update_bn([torch.randn(2, *shape[1:])], model)
    return model, images


def text_model(name: str, shape: list[int]) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(name, use_cache=False, **TEXT_SIZES)
    model = transformers.AutoModel.from_config(config)
    model.register_forward_hook(lambda _model, _tokens, result: result.last_hidden_state)
    return model, torch.randint(config.vocab_size, shape)


class Workload:
    def __init__(self, line: str) -> None:
        mode, name, sizes = line.split()
        shape, self.trains = list(map(int, sizes.split("x"))), mode == "train"
        torch.manual_seed(0)
        self.model, self.input = (image_model if len(shape) == 4 else text_model)(name, shape)
        # Dropout is off in training too, so that the engines' gradients can be compared.
        for module in self.model.modules():
            module.training = self.trains and isinstance(module, torch.nn.BatchNorm2d)
        with torch.no_grad():
            self.grad_output = torch.randn_like(self.model(self.input))

    def step(self, forward: Callable[[Any], Any]) -> list[Any]:
        """The result, or in training the gradients of the parameters."""
        with torch.set_grad_enabled(self.trains):
            result = forward(self.input)
        if not self.trains:
            return [result]
        self.model.zero_grad()
        result.backward(self.grad_output)
        return [it.grad for it in self.model.parameters() if it.grad is not None]

    def exported(self) -> bytes:
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            torch.onnx.export(self.model, (self.input,), file.name, external_data=False, verbose=False)
            return file.read()


def eager(line: str, _threads: int) -> list[Step]:
    """In both layouts."""
    workloads = [Workload(line)]
    if workloads[0].input.dim() == 4:
        workloads.append(last := Workload(line))
        last.model.to(memory_format=torch.channels_last)
        last.input = last.input.to(memory_format=torch.channels_last)
    return [partial(it.step, it.model) for it in workloads]


def compiled(backend: str, line: str, _threads: int) -> list[Step]:
    torch.compiler.reset()
    workload = Workload(line)
    forward = torch.compile(workload.model, backend=backend, options={"freezing": not workload.trains})
    wanted, found = (torch.cat([*map(torch.flatten, workload.step(it))]) for it in (workload.model, forward))
    error = (found - wanted).norm() / wanted.norm()
    assert error < (GRADIENT_TOLERANCE if workload.trains else RESULT_TOLERANCE), f"off by {error}"
    return [partial(workload.step, forward)]


def onnx_runtime(line: str, threads: int) -> list[Step]:
    import onnxruntime

    workload, options = Workload(line), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(workload.exported(), options)
    return [partial(session.run, None, {session.get_inputs()[0].name: workload.input.numpy()})]


def open_vino(line: str, threads: int) -> list[Step]:
    import openvino

    workload, core = Workload(line), openvino.Core()
    # By default it computes in bf16 where it can, and leaves hyperthreads idle.
    core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_HYPER_THREADING": True})
    model = core.compile_model(
        core.read_model(workload.exported()), "CPU", {"INFERENCE_NUM_THREADS": threads}
    )
    request = model.create_infer_request()
    return [partial(request.infer, [workload.input.numpy()], share_inputs=True, share_outputs=True)]


# Each gives the ways in which its engine can run a model. The fastest counts.
ENGINES: dict[str, Callable[[str, int], list[Step]]] = {
    "eager": eager,
    "Inductor": partial(compiled, "inductor"),
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": open_vino,
    "polyop": partial(compiled, "polyop"),
}
INFERENCE_ONLY = ("ONNX Runtime", "OpenVINO")

if __name__ == "__main__":
    name, threads, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    torch.set_num_threads(1 if name in INFERENCE_ONLY else threads)
    # The rounds of one model follow each other, so it is compiled once.
    prepared = lru_cache(maxsize=1)(ENGINES[name])
    for line in sys.stdin:
        ways = [] if name in INFERENCE_ONLY and line.startswith("train") else prepared(line, threads)
        print(json.dumps(min((microseconds(way, seconds) for way in ways), default=None)), flush=True)
