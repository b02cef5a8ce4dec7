import re
import shlex
from importlib import import_module

import pytest

from resight.options import cli, flag


@pytest.mark.parametrize("command", ["train-det", "train-cls", "train-loc"])
def test_help_shows_a_dozen_options_and_examples_that_parse_and_help_all_the_rest(command, capsys):
    tool, texts = import_module(f"resight_tools.{command.replace('-', '_')}"), []
    for option in "--help", "--help-all":
        with pytest.raises(SystemExit, match="0"):
            tool.main([option])
        texts.append(capsys.readouterr().out)
    few, every = (set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)) - {"--help-all", "--config"} for text in texts)
    assert {"--data", "--out", "--minutes"} <= few and len(few) <= 12
    assert every == set(map(flag, tool.TrainConfig.model_fields))
    configs = []
    for example in re.findall(rf"resight {command} (--data .*)", texts[0]):
        cli.run(configs.append, tool.TrainConfig, shlex.split(example))
    assert configs
