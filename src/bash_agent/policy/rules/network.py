"""Clients whose arguments say which machine they talk to. None of them is read-only."""

import re
from dataclasses import dataclass

from bash_agent.policy.arguments import Arg, shown
from bash_agent.policy.call import Call
from bash_agent.policy.needs import Wanted, is_far
from bash_agent.policy.rules.options import Options, Rule

_HOST = r"([\w.-]+@)?[\w.-]+"
_DOMAIN = r"([\w-]+\.)+([a-z]{2,}|\d+)(:\d+)?(/.*)?"


@dataclass(frozen=True)
class ClientSyntax:
    options: Options
    """Only those that take a value, so that the value is not taken for an address."""
    bare: str = "(?!)"
    """What the first operand looks like if it is a host, though it has no scheme or colon."""
    outputs: str = ""
    """Options that name a file or folder to write."""
    needs: Wanted = "hosts"

    def __call__(self, call: Call) -> None:
        parsed = self.options.parse(call.args)
        call.ask(f"{shown(call.name)} may change files")
        # curl sends a file that is named as `@file` or `field=@file`.
        sent = [Arg(match[1]) for arg in call.args if (match := re.search(r"(?:^|=)@(.+)", arg.text))]
        call.opens([*call.args, *sent])
        call.changes([path for path in parsed.values(self.outputs) if path.text != "-"])
        addresses = [arg.text for arg in parsed.operands]
        # After a long option that is not listed, the first operand may be that option's value.
        if addresses and re.fullmatch(self.bare, addresses[0]) and "--" not in "".join(parsed.doubts):
            addresses[0] = f"any://{addresses[0]}"
        if any(map(is_far, addresses[:1] if self.bare == _HOST else addresses)):
            call.needs(self.needs, call.name)


RULES: dict[str, Rule] = {
    "curl": ClientSyntax(
        Options(
            "A:b:c:C:d:D:e:E:F:H:K:m:o:r:T:u:w:x:X:",
            "output= output-dir= data= data-raw= data-binary= data-urlencode= json= header= form= referer=",
        ),
        _DOMAIN,
        "-o --output --output-dir",
    ),
    "wget": ClientSyntax(
        Options("a:e:i:o:O:P:t:T:U:", "output-document= directory-prefix= header= post-data="),
        _DOMAIN,
        "-O -P --output-document --directory-prefix",
    ),
    "ssh sftp ssh-copy-id": ClientSyntax(
        Options("b:c:D:E:e:F:i:J:L:l:m:O:o:P:p:R:S:W:w:", in_order=True), _HOST, needs="outside"
    ),
    "ping ping6 ftp": ClientSyntax(Options("c:i:I:p:s:t:T:w:W:"), _HOST, needs="network"),
    "telnet ssh-keyscan": ClientSyntax(Options("p:t:T:"), _HOST),
    "nc ncat netcat": ClientSyntax(Options("i:p:q:s:w:"), r"([\w-]+\.)+\w+"),
    "scp rsync": ClientSyntax(Options("e:o:", "exclude= include= filter= chown= rsh="), needs="outside"),
}
