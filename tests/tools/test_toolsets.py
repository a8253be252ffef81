import json
import os
import random
import time

import pytest
from support.endpoint import call

from bash_agent import Settings
from bash_agent.app.session import Session
from bash_agent.config.values import CustomTool
from bash_agent.core import Origin, Request
from bash_agent.errors import UsageError
from bash_agent.tools.toolsets import custom_tool, tools_for

NASTY = [
    "a b",
    "it's",
    '"',
    "$(touch MARK)",
    "`touch MARK`",
    "; touch MARK #",
    "\n",
    "\\",
    "*",
    "{v}",
    "%s",
    "&",
]


@pytest.fixture
def use(work):
    settings = Settings(tools=["files", "ops", "calc"], approve="all", preview=False)
    with Session(settings) as session:

        def use(tool, **arguments):
            tool = tools_for(settings)[tool] if isinstance(tool, str) else tool
            return json.loads(
                tool.call(
                    arguments,
                    lambda action, invoke: session.confirm().carry_out(
                        Request(action, Origin("call")), invoke
                    ),
                )
            )

        use.session = session
        yield use


def test_the_default_is_the_one_bash_tool():
    assert list(tools_for(Settings())) == ["exec_bash_command"]


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_one_registry_feeds_schema_and_dispatch(endpoint, chat, work, loop):
    endpoint.play(call("calculate", expression="6*7"), call("write_file", path="a", content="b"), "done")
    chat(tools="calc,files", approve="reads", loop=loop).turn("go")
    names = [tool["function"]["name"] for tool in endpoint.requests[0]["tools"]]
    assert names == ["exec_bash_command", "calculate", "read_file", "write_file", "edit_file"]
    assert endpoint.results()[0] == {"result": 42} and "Declined" in endpoint.results()[1]["error"]
    assert os.listdir(work) == []


def test_files_hold_any_text_and_edits_can_be_undone(use, work):
    rng = random.Random(6)
    for path in ["-n", "new dir/it's $HOME.txt", "*"]:
        old, new, before, after = ("".join(rng.choices(NASTY, k=5)) for _ in range(4))
        use("write_file", path=path, content=f"{before}<{old}>{after}\n\n")
        assert use("edit_file", path=path, old=f"<{old}>", new=new)["exit_code"] == 0
        assert (
            use("read_file", path=path)["stdout"] == (work / path).read_text() == f"{before}{new}{after}\n\n"
        )
        assert use.session.undo_store.undo().complete
        assert f"<{old}>" in (work / path).read_text()
    assert not (work / "MARK").exists()


@pytest.mark.parametrize(
    ("content", "old", "complaint"),
    [
        (b"abc", "x", "not found"),
        (b"a a", "a", "more than once"),
        (b"aaa", "aa", "more than once"),
        (b"a\0", "a", "text"),
    ],
)
def test_an_edit_must_match_exactly_once(use, work, content, old, complaint):
    (work / "f").write_bytes(content)
    assert complaint in use("edit_file", path="f", old=old, new="z")["stderr"]
    assert (work / "f").read_bytes() == content


def test_an_edit_keeps_windows_line_ends_and_odd_bytes(use, work):
    (work / "f").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n\xff")
    use("edit_file", path="f", old="one\ntwo", new="1\n2")
    assert (work / "f").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n\xff"


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (b"a\r\nb\r\n", "a", "1\n2", b"1\r\n2\r\nb\r\n"),
        (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
        (b"a\r\nb\r\n", "\nb", "\n1\n2", b"a\r\n1\r\n2\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "1\r\n2\n3", b"1\r\n2\r\n3\r\n"),
        (b"a\r\nb\r\n", "a\n", "", b"b\r\n"),
        (b"a\r\nb\nc\r\n", "b", "1\n2", b"a\r\n1\n2\nc\r\n"),
        (b"a\nb\n", "a", "1\n2", b"1\n2\nb\n"),
        ("中文\nport=1\n表示\n".encode("gbk"), "port=1", "port=2", "中文\nport=2\n表示\n".encode("gbk")),
        (b"caf\xe9\r\nx\xe9\x01\x7f\r\n", "x", "y\nz", b"caf\xe9\r\ny\r\nz\xe9\x01\x7f\r\n"),
    ],
)
def test_new_lines_end_as_their_neighbours_and_other_bytes_stay(use, work, content, old, new, expected):
    (work / "f").write_bytes(content)
    assert use("edit_file", path="f", old=old, new=new)["exit_code"] == 0
    assert (work / "f").read_bytes() == expected


def test_replacing_a_file_keeps_its_line_ends(use, work):
    (work / "dos").write_bytes(b"old\r\n")
    (work / "unix").write_bytes(b"old\n")
    said = [use("write_file", path=name, content="a\nb\n")["stdout"] for name in ("dos", "unix")]
    assert ["CRLF" in each for each in said] == [True, False]
    assert [(work / name).read_bytes() for name in ("dos", "unix")] == [b"a\r\nb\r\n", b"a\nb\n"]


def test_ops_report_the_real_clock_disk_and_logs(use, work):
    before = int(time.time())
    assert before <= use("get_current_time")["unix"] <= time.time()
    disk = os.statvfs(work)
    assert use("check_disk_usage", path=".")["total_bytes"] == disk.f_blocks * disk.f_frsize
    (work / "app.log").write_text("1\n2\n3\n")
    assert use("read_recent_logs", service="app.log", lines=2) == {"lines": ["2", "3"]}
    assert "no journal entries" in use("read_recent_logs", service="x; touch MARK")["stderr"]
    assert os.listdir(work) == ["app.log"]


@pytest.mark.parametrize(
    ("expression", "value"), [("2^10 + 1", 1025), ("-sqrt(16) // 3", -2), ("round(pi, 2)", 3.14)]
)
def test_calculate(use, expression, value):
    assert use("calculate", expression=expression) == {"result": value}


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "pow(9, 10**9)",
        "factorial(10**9)",
        "round(5, -10**9)",
        "1e308*10",
        "1/0",
        "(-1)**0.5",
        "'a'*9",
        "__import__('os')",
        "().__class__",
        "[1]*9",
        "1<<99999999",
        "x",
        "1 +",
        "(" * 400,
        "-" * 999 + "1",
        "True",
    ],
)
def test_calculate_refuses(use, expression):
    assert use("calculate", expression=expression).keys() == {"error"}


@pytest.mark.parametrize(
    "template",
    [
        "printf %s {v}",
        "printf %s '{v}'",
        'printf %s "{v}"',
        'x={v}; printf %s "${x}"',
        'a=$(printf %s. {v}); printf %s "${a%.}"',
    ],
)
def test_a_custom_tools_arguments_are_always_data(use, work, template):
    tool = custom_tool("mine", CustomTool(description="", command=template, parameters={"v": ""}))
    assert [use(tool, v=value)["stdout"] for value in ["", *NASTY]] == ["", *NASTY]
    assert os.listdir(work) == []


@pytest.mark.parametrize(
    "template",
    ["cat <<E\n{v}\nE", "echo `echo {v}`", 'echo "$(echo {v})"', "echo $(({v}))", "echo # {v}", "echo ${v}"],
)
def test_a_template_that_cannot_be_quoted_is_refused(template):
    with pytest.raises(UsageError, match=r"custom_tools\.mine"):
        custom_tool("mine", CustomTool(description="", command=template, parameters={"v": ""}))
