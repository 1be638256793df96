"""Obtains pretrained models from Hugging Face as ONNX files: `pretrained.py NAME OUTPUT.onnx`.

It runs as a process of its own, so that PyTorch is never loaded beside an engine.
"""

import shutil
import sys
from pathlib import Path


def fetch_minilm(output: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), output)


def export_resnet50(output: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        output,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )


PRETRAINED = {"minilm": fetch_minilm, "resnet50_hf": export_resnet50}

if __name__ == "__main__":
    PRETRAINED[sys.argv[1]](Path(sys.argv[2]))
