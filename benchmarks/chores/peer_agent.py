"""Run by mini-swe-agent's Python: reads an order from stdin, and prints what came of it.

It uses that agent's own configuration for models that write commands as text, as bash-agent's does here.
"""

import json
import shlex
import sys
import time

import yaml
from minisweagent import package_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

order = json.load(sys.stdin)
config = yaml.safe_load((package_dir / "config/mini_textbased.yaml").read_text())
max_steps, command_seconds = order["limits"]
report = {"steps": 0, "commands": [], "outputs": []}


class OnStage(LocalEnvironment):
    def execute(self, action, *arguments, **options):
        confined = shlex.join([*order["walls"], "bash", "-c", action["command"]])
        result = super().execute({"command": confined}, *arguments, **options)
        report["commands"].append(action["command"])
        report["outputs"].append(result["output"])
        return result


started, earlier = time.monotonic(), ""
for request in order["requests"]:
    model = LitellmTextbasedModel(**config["model"] | order["model"])
    limits = {"step_limit": max_steps, "cost_limit": 0}
    agent = DefaultAgent(model, OnStage(timeout=command_seconds), **config["agent"] | limits)
    outputs_before = len(report["outputs"])
    ending = agent.run(earlier + request)
    report["steps"] += agent.n_calls
    report["error"] = "" if ending["exit_status"] == "Submitted" else ending["exit_status"]
    replies = [message["content"] for message in agent.messages if message["role"] == "assistant"]
    last_output = "".join(report["outputs"][outputs_before:][-1:])
    report["answers"] = [*replies[-1:], ending["submission"], last_output]
    # It has no follow-up turns, so the next task starts with what happened in this one.
    earlier = f"Earlier I asked: {request}\nThe result was:\n{last_output[:1000]}\nNow: "
print(json.dumps(report | {"seconds": time.monotonic() - started}))
