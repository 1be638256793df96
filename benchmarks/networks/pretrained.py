"""Obtains pretrained models from Hugging Face as ONNX files: `pretrained.py NAME OUTPUT.onnx`.

It runs as a process of its own, so that PyTorch is never loaded beside an engine.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path


def fetch_minilm(output: Path, file: str = "onnx/model.onnx") -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), output)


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


def export_whisper_encoder(output: Path) -> None:
    from transformers import WhisperModel

    _export_fixed(WhisperModel.from_pretrained("openai/whisper-tiny").encoder, (1, 80, 3000), output)


def export_classifier(output: Path, kind: str, **settings: float) -> None:
    """With seeded weights. Those that start out all alike are varied, or the exporter would drop them."""
    import torch
    from transformers import AutoConfig, AutoModelForImageClassification

    torch.manual_seed(0)
    model = AutoModelForImageClassification.from_config(
        AutoConfig.for_model(kind, num_labels=1000, **settings)
    )
    for parameter in model.parameters():
        if parameter.std() == 0:
            parameter.data += 0.02 * torch.randn_like(parameter)
    _export_fixed(model, (1, 3, 224, 224), output)


def _export_fixed(model, shape: tuple[int, ...], output: Path) -> None:
    import torch

    torch.onnx.export(model.eval(), (torch.zeros(shape),), output, dynamo=False, opset_version=17)


def export_distilgpt2(output: Path) -> None:
    """With its cache as inputs and outputs. An empty cache starts a text."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager").eval()

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, past):
            cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            logits = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    parts = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    past = [torch.zeros(2, model.config.n_head, 5, model.config.n_embd // model.config.n_head) for _ in parts]
    torch.onnx.export(
        Step().eval(),
        (torch.zeros(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64), past),
        output,
        input_names=["input_ids", "attention_mask", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(
            {0: "batch", 1: "new"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"}] * len(parts),
        ),
        external_data=False,
        verbose=False,
    )


PRETRAINED: dict[str, Callable[[Path], None]] = {
    "minilm": fetch_minilm,
    "whisper_encoder": export_whisper_encoder,
    "vit_s": partial(
        export_classifier, kind="vit", hidden_size=384, num_attention_heads=6, intermediate_size=1536
    ),
    "swin_t": partial(export_classifier, kind="swin"),
    "convnext_t": partial(export_classifier, kind="convnext", layer_scale_init_value=0.1),
    "minilm_int8": partial(fetch_minilm, file="onnx/model_quantized.onnx"),
    "resnet50_hf": export_resnet50,
}
EXPORTS = {
    **PRETRAINED,
    "distilgpt2": export_distilgpt2,
}  # only the benchmark of open sizes can feed that one

if __name__ == "__main__":
    EXPORTS[sys.argv[1]](Path(sys.argv[2]))
