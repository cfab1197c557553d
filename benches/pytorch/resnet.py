"""ResNet-50's inference in bfloat16, compiled by Inductor and by evt's back end.

python benches/pytorch/resnet.py [--model NAME_OR_FOLDER] [--batches 32 128] [PHOTO ...]

The inputs are random crops of the photographs. Predictions are compared with eager float32's.
"""

import argparse
import random
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

import records
import timing

_SIDE, _ROUNDS = 224, 15
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _crops(paths: list[str], count: int) -> Tensor:
    if not paths:
        return torch.randn(count, _SIDE, _SIDE, 3, device="cuda").movedim(-1, 1)
    draw, photos, crops = random.Random(0), [Image.open(x).convert("RGB") for x in paths], []
    for photo in draw.choices(photos, k=count):
        side = int(min(photo.size) * draw.uniform(0.6, 1))
        left, top = (draw.randint(0, size - side) for size in photo.size)
        crops.append(
            np.array(photo.crop((left, top, left + side, top + side)).resize((_SIDE, _SIDE)))
        )
    pixels = (torch.tensor(np.stack(crops)) / 255 - torch.tensor(_MEAN)) / torch.tensor(_DEVIATION)
    return pixels.movedim(-1, 1).cuda()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", help="without any, the inputs are noise")
    parser.add_argument("--model", default="microsoft/resnet-50")
    parser.add_argument("--batches", type=int, nargs="+", default=[128])
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    model: Any = transformers.ResNetForImageClassification.from_pretrained(options.model)
    model = model.to("cuda", torch.float32, memory_format=torch.channels_last).eval()
    images = _crops(options.photos, max(options.batches))
    expected = model(images).logits.argmax(1)
    model = model.bfloat16()

    def predict(x: Tensor) -> Any:
        return model(x).logits

    print(
        "| batch | Inductor, ms | evt, ms | ratio | predictions as float32's |\n" + "|---" * 5 + "|"
    )
    for batch in options.batches:
        calls = {
            name: partial(
                torch.compile(predict, backend=name, dynamic=False), images[:batch].bfloat16()
            )
            for name in ("inductor", "evt")
        }
        same = [int((call().argmax(1) == expected[:batch]).sum()) for call in calls.values()]
        times = timing.race(timing.capture_each(dict(calls), 2), _ROUNDS)
        records.keep(
            "ResNet-50", f"a batch of {batch}", times["evt"], {"Inductor": times["inductor"]}
        )
        peer, ours = (times[name]["median_us"] / 1e3 for name in calls)
        print(
            f"| {batch} | {peer:.3f} | {ours:.3f} | {peer / ours:.2f} | {same[0]} and {same[1]} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
