"""The tool's files depend on each other in one direction."""

import graphlib
import re

from devtools.host import ROOT

CLI = ROOT / "cli"


def test_commands_use_only_what_is_shared_and_nothing_is_circular():
    uses = {}
    for file in CLI.glob("*/*.[ch]"):
        module = f"{file.parent.name}/{file.stem}"
        named = re.findall(r'^#include "(\w+/\w+)\.h"', file.read_text(), re.M)
        ours = {name for name in named if (CLI / f"{name}.h").exists()} - {module}
        assert {name.split("/")[0] for name in ours} <= {"shared", file.parent.name}, file
        uses.setdefault(module, set()).update(ours)
    assert "shared/report" in uses["shared/options"]
    graphlib.TopologicalSorter(uses).prepare()
