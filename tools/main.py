"""`resight COMMAND ...`, which runs the file of that name beside this one."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version

COMMANDS = {
    "train-cls": "train a classifier, or pretrain a backbone",
    "train-det": "train a detector",
    "train-loc": "train a localizer, which finds one box for a given class",
    "evaluate": "score models or a file of predictions",
    "predict": "run models on images, folders or video",
    "check-data": "find the faults of a data set",
    "convert": "write a data set of boxes in another format",
    "export": "write a model as ONNX",
    "compare": "lay runs side by side",
    "responses": "plot how strongly each layer responds",
    "models": "list the backbones",
    "demo": "run the whole pipeline on generated scenes",
}


def main() -> None:
    listing = "\n".join(f"  {name:12}{text}" for name, text in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "resight", epilog=f"commands:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=f"resight {version('resight')}")
    parser.add_argument("command", type=lambda name: name.replace("_", "-"), choices=COMMANDS, metavar="COMMAND")
    command = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    sys.argv[:2] = [f"resight {command}"]
    import_module(f"resight_tools.{command.replace('-', '_')}").main()


if __name__ == "__main__":
    main()
