"""What is checked: a network, with a batch, a precision, and fixed or open sizes."""

from dataclasses import dataclass, replace

from slicewright.pipeline.precision import PRECISIONS
from slicewright.targets.errors import SlicewrightError

_ALL_PRECISIONS = ("resnet18", "resnet50", "resnet50:16", "vit", "bert")
DEFAULT_CASES = (
    *(f"{name}{precision}" for name in _ALL_PRECISIONS for precision in ("", ":tf32", ":float16")),
    *("vit:16:float16", "bert:16:float16", "resnet18:open", "unet:open", "bert:open:float16"),
    *("vgg16", "mobilenetv2", "unet", "odd_channels", "odd_channels:float16", "attention"),
)


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    precision: str = "float32"
    open: bool = False

    @staticmethod
    def parse(text: str, batch: int = 1) -> "Case":
        network, *words = text.split(":")
        case = Case(network, batch)
        for word in words:
            if word in PRECISIONS:
                case = replace(case, precision=word)
            elif word == "open":
                case = replace(case, open=True)
            elif word.isdecimal() and int(word):
                case = replace(case, batch=int(word))
            else:
                raise SlicewrightError(f"In {text}, {word!r} is not a batch, a precision or 'open'.")
        return case
