"""What each rank of `torchrun` does for `test_patch_training.py`."""

import os
import sys

import torch
from torch import distributed
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

import evt
from evt._backend.entry import compile_graph
from gradients import assert_near
from models import small
from oracle import BF16, F32, f64
from test_loss import EVERYTHING, TOKENS, formula, inputs
from training import assert_like, exact_gradients, gradients


def data_parallel(model, device):
    return DistributedDataParallel(model)


def fully_sharded(model, device):
    mesh = distributed.init_device_mesh(device, (distributed.get_world_size(),))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(BF16, F32))
    return model


def compile_mlps(model):
    for layer in model.model.layers:
        layer.mlp.compile(backend=compile_graph, options={"evt.testing": True})


def patch_in_fp8(model):
    evt.patch(model, recipe=evt.nn.Fp8Recipe("delayed"))


def trains(device, fuse, divide, error=0.08):
    """Two steps, so that the second reads what the first has changed."""
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    dtype = F32 if divide is fully_sharded else BF16
    model, stock = (small("llama", device, dtype, num_hidden_layers=1).train() for _ in range(2))
    stock.load_state_dict(model.state_dict())
    fuse(model)
    run = divide(model, device)
    for _ in range(2):
        batches = [torch.randint(1, 97, (4, 20)).to(device) for _ in range(ranks)]
        found = gradients(model, batches[rank : rank + 1], run)
        expected = {name: x / ranks for name, x in exact_gradients(stock, batches).items()}
        assert_like(found | {"loss": expected["loss"]}, expected, error)
        with torch.no_grad():
            for parameter in (*model.parameters(), *stock.parameters()):
                parameter.mul_(-1 if parameter.ndim == 2 else 1)


def divides_the_vocabulary(device):
    """Into unequal parts."""
    x, weight, target, bias = inputs(device, TOKENS, has_bias=True).values()
    bounds = [0, *[100] * (distributed.get_world_size() - 1), len(weight)]
    own = slice(*bounds[distributed.get_rank() :][:2])
    ours = [each.detach().requires_grad_() for each in (x, weight[own], bias[own])]
    wide = [f64(each).requires_grad_() for each in (x, weight, bias)]
    loss = evt.linear_cross_entropy(
        *ours[:2], target, ours[2], group=distributed.group.WORLD, **EVERYTHING
    )
    expected = formula(*wide[:2], target.cpu(), wide[2], **EVERYTHING)
    assert_near(loss, expected.detach(), 1e-5)
    dx, d_weight, d_bias = torch.autograd.grad(expected, wide)
    for pair in zip(torch.autograd.grad(loss, ours), (dx, d_weight[own], d_bias[own]), strict=True):
        assert_near(*pair, 0.02)


def main(device):
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    for check, *arguments in [
        (divides_the_vocabulary,),
        (trains, evt.patch, data_parallel),
        (trains, evt.patch, fully_sharded),
        (trains, patch_in_fp8, fully_sharded, 0.35),
        (trains, compile_mlps, data_parallel),
        (trains, compile_mlps, fully_sharded),
    ]:
        torch.manual_seed(0)
        check(device, *arguments)
        print(f"{check.__name__} agrees", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
