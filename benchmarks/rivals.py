"""The same job for each peer, set up as its documentation advises: all that can be parsed once, is.

`keep` gives what a peer holds for a run with these claims, and `call` a function that decides one call under that.
"""

import json
import time
from datetime import UTC, datetime, timedelta

import biscuit_auth as biscuit
import cedarpy
import tenuo
from agent_control_spec import ActivatedPolicy
from agent_hooks import AgentContextBuilder

from benchmarks import plain
from benchmarks.workload import HOSTS, TABLES

TOOLS = ["http.get", "fs.read", "ledger.query"]
EXACT = [*(f"http:host:{host}" for host in HOSTS), *(f"sql:table:{table}" for table in TABLES)]


class Tenuo:
    """The caller's proof of possession is made beforehand. It reads URLs and paths itself, and follows no symlink."""

    def __init__(self, work):
        self._key, self._work = tenuo.SigningKey.generate(), work
        self._authorizer = tenuo.Authorizer(trusted_roots=[self._key.public_key])

    def keep(self, run):
        urls = tenuo.AnyOf([tenuo.UrlPattern(f"https://{host}/*") for host in HOSTS])
        builder = tenuo.Warrant.mint_builder().capability("http.get", url=urls)
        builder = builder.capability("fs.read", path=tenuo.Subpath(str(self._work.exports)))
        builder = builder.capability("ledger.query", tables=tenuo.Subset(TABLES))
        return builder.holder(self._key.public_key).ttl(run["exp"] - int(time.time())).mint(self._key)

    def call(self, warrant, tool, args, new_token=False):
        def arguments():
            return {"tables": plain.tables(args["query"])} if "query" in args else args

        proof, text = bytes(warrant.sign(self._key, tool, arguments(), int(time.time()))), warrant.to_base64()
        return lambda: self._authorizer.authorize_one(
            tenuo.Warrant.from_base64(text) if new_token else warrant, tool, arguments(), proof
        )


class Biscuit:
    def __init__(self, work):
        self._keys, self._work = biscuit.KeyPair(), work
        self._policy = biscuit.Policy("allow if operation($tool), tool($tool)")
        self._limits = biscuit.AuthorizerBuilder().limits()
        self._limits.max_time = timedelta(seconds=1)

    def keep(self, run):
        code = "run({run}); requester({person});" + "".join(f'tool("{tool}");' for tool in TOOLS)
        code += "check all needs($s), {exact}.contains($s) || $s.starts_with({folder}); check if time($t), $t < {exp};"
        values = {"exact": set(EXACT), "folder": f"fs:path:{self._work.exports}/"}
        values |= {"run": run["run"], "person": run["requested_by"]["id"]}
        values["exp"] = datetime.fromtimestamp(run["exp"], UTC)
        text = biscuit.BiscuitBuilder(code, values).build(self._keys.private_key).to_base64()
        return biscuit.Biscuit.from_base64(text, self._keys.public_key)

    def call(self, token, tool, args, new_token=False):
        text, public = token.to_base64() if new_token else None, self._keys.public_key

        def authorize():
            builder = biscuit.AuthorizerBuilder("operation({tool});", {"tool": tool})
            for scope in plain.scopes(args):
                builder.add_fact(biscuit.Fact("needs({scope})", {"scope": scope}))
            builder.add_policy(self._policy)
            builder.set_time()
            builder.set_limits(self._limits)
            return builder.build(biscuit.Biscuit.from_base64(text, public) if text else token).authorize() == 0

        return authorize


class Cedar:
    """It has no token: the run is an entity."""

    def __init__(self, work):
        self._policies = cedarpy.PolicySet.from_str(
            f"""permit (principal, action, resource) when {{
                context.now < principal.exp && principal.tools.contains(context.tool) &&
                (principal.scopes.containsAll(context.scopes) || context.first like "fs:path:{work.exports}/*") }};
            forbid (principal, action, resource) when {{ context has amount && context.amount >= 5000 }};"""
        )

    def keep(self, run):
        attributes = {"exp": run["exp"], "requester": run["requested_by"]["id"], "tools": TOOLS, "scopes": EXACT}
        entity = {"uid": {"type": "Run", "id": run["run"]}, "attrs": attributes, "parents": []}
        return run["run"], cedarpy.Entities.from_json_str(json.dumps([entity]))

    def call(self, kept, tool, args):
        run, entities = kept
        uids = {"principal": ("Run", run), "action": ("Action", "call"), "resource": ("Tool", tool)}
        request = {name: {"type": kind, "id": id} for name, (kind, id) in uids.items()}

        def authorize():
            scopes = plain.scopes(args)
            context = {"now": int(time.time()), "tool": tool, "scopes": scopes, "first": scopes[0]}
            return cedarpy.is_authorized({**request, "context": context}, self._policies, entities).allowed

        return authorize


class AgentControlSpec:
    """It has no token: the scopes are in the Rego, and a run's expiry comes with each call."""

    def __init__(self, work):
        binding = {"policy_target": "$.tool_call.args", "tool_name_from": "$.tool_call.name", "policy": {"id": "run"}}
        manifest = {
            "agent_control_specification_version": "0.4.0-alpha.1",
            "policies": {"run": {"type": "rego", "query": "data.run.verdict"}},
            "intervention_points": {"pre_tool_call": binding},
            "tools": {tool: {"type": "Tool", "id": tool} for tool in TOOLS},
        }
        rego = f"""package run
            import rego.v1
            granted(scope) if scope in {json.dumps(EXACT)}
            granted(scope) if startswith(scope, "fs:path:{work.exports}/")
            default verdict := {{"decision": "deny", "reason": "outside"}}
            verdict := {{"decision": "allow"}} if {{
                input.policy_target.value.now < input.policy_target.value.exp
                every scope in input.policy_target.value.scopes {{ granted(scope) }}
            }}"""
        self._policy = ActivatedPolicy.from_memory(json.dumps(manifest), {"run": {"modules": {"run.rego": rego}}})

    def keep(self, run):
        return run["exp"], AgentContextBuilder(agent_id="agent", framework="benchmark", session_id=run["run"])

    def call(self, kept, tool, args):
        exp, session = kept
        context = session.pre_tool_call(call_id="1", name=tool, args={})

        def authorize():
            context["tool_call"]["args"] = {"now": int(time.time()), "exp": exp, "scopes": plain.scopes(args)}
            return self._policy.evaluate("pre_tool_call", context).decision == "allow"

        return authorize
