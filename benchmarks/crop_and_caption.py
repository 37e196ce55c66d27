"""What a user would do without FlexRel: crop each box, and ask `transformers`' SmolVLM about the crops in one batch.

python -m benchmarks.crop_and_caption IMAGE X0,Y0,X1,Y1 TOKENS

It imports nothing of FlexRel's, so that a whole run of this script can be timed against `flexrel caption`.
"""

import sys
from collections.abc import Sequence

import torch
import transformers
from PIL import Image

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
REQUEST = "Describe this in one short phrase."
_SIDE = 512
_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class CropCaptioner:
    """The published model, in float32 on a CPU, where most processors run bfloat16 more slowly."""

    def __init__(self, name: str = MODEL) -> None:
        dtype = torch.float32 if _DEVICE == "cpu" else torch.bfloat16
        self.processor = transformers.AutoProcessor.from_pretrained(
            name, do_image_splitting=False, size={"longest_edge": _SIDE}
        )
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(_DEVICE).eval()

    def inputs(self, crops: Sequence[Image.Image], request: str) -> transformers.BatchFeature:
        """The model's inputs for one question about each crop."""
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": request}]}
        text = self.processor.apply_chat_template([turn], add_generation_prompt=True)
        batch = self.processor(text=[text] * len(crops), images=[[crop] for crop in crops], return_tensors="pt")
        return batch.to(_DEVICE)

    def caption(self, crops: Sequence[Image.Image], most_tokens: int, fewest_tokens: int = 0) -> list[str]:
        inputs = self.inputs(crops, REQUEST)
        with torch.inference_mode():
            tokens = self.model.generate(
                **inputs, max_new_tokens=most_tokens, min_new_tokens=fewest_tokens, do_sample=False
            )
        return self.processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def crop(image: Image.Image, box: Sequence[float]) -> Image.Image:
    """Cuts out a box, given in pixels, stretched to a square as FlexRel's images are."""
    x0, y0, x1, y1 = box
    return image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, box=(x0, y0, x1, y1))


def main() -> None:
    path, corners, tokens = sys.argv[1:]
    cropped = crop(Image.open(path).convert("RGB"), [float(value) for value in corners.split(",")])
    print(*CropCaptioner().caption([cropped], int(tokens), int(tokens)))


if __name__ == "__main__":
    main()
