import os
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect
from support.browser import look, press, sign_in, visit
from support.endpoint import call_delta, refuse, say, stream
from support.service import TOKEN, obedient

MARKUP = "<img src=x onerror=\"document.title='hit'\">"
both_sizes = pytest.mark.parametrize(
    "page", [(390, 844), (1280, 800)], ids=["phone", "desktop"], indirect=True
)


@both_sizes
def test_answering_submitting_and_undoing(server, page):
    hosts = [server.folder / name for name in ("web1", "web2", "web3")]
    for host in hosts:
        host.mkdir()
        (host / "app.conf").write_text("port = 80\nworkers = 2\n")
        (host / "old.log").touch()
    (hosts[2] / f"{MARKUP}\u202e.log").touch()
    tasks = [server.submit("sed -i s/80/8080/ app.conf && rm *.log", workspace=str(host)) for host in hosts]
    for each in tasks:
        server.question(each)

    page.goto(server.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
    look(page, "sign-in")
    sign_in(page, TOKEN)
    expect(page.locator("#inbox .command")).to_have_count(1)
    usual, odd = page.locator(".variant").all()
    expect(usual.locator(".host")).to_have_count(2)
    expect(usual).to_contain_text("+port = 8080")
    expect(usual).to_contain_text("can be undone")
    expect(odd.get_by_text("A different effect here")).to_be_visible()
    expect(odd.locator("p.row.bad")).to_contain_text("DELETES 2 files")
    expect(odd).to_contain_text(f"{MARKUP}\\u{{202e}}.log (0 B)")
    expect(odd.get_by_role("button", name="Yes")).to_be_enabled()
    look(page, "inbox")

    odd.get_by_label("Reason for a no").fill("keep that log")
    usual.get_by_role("button", name="Yes to all 2").click()
    expect(page.locator(".variant")).to_have_count(1)
    page.get_by_role("button", name="No", exact=True).click()
    assert "keep that log" in [server.until(each, "done") for each in tasks][2]["answer"]
    assert [len(os.listdir(host)) for host in hosts] == [1, 1, 3]

    (server.folder / "markup.txt").write_text(MARKUP + "\n")
    page.get_by_label("Request").fill(
        "cat markup.txt; until [ -e go ]; do sleep 0.1; done\ntouch made.txt; : >markup.txt"
    )
    page.get_by_label("Folder").fill(server.folder.name)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".output").first).to_contain_text(MARKUP)
    expect(page.locator(".facts")).to_contain_text("running")
    (server.folder / "go").touch()
    expect(page.locator(".question")).to_contain_text(re.compile("creates 1 file.?made.txt"))
    expect(page.locator(".question p.row.bad")).to_have_text("OVERWRITES 1 file")
    look(page, "task-question")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".answer")).to_contain_text("exit_code")
    expect(page.locator(".outcome")).to_contain_text(re.compile("created 1 file.?made.txt"))
    assert (server.folder / "made.txt").exists()
    look(page, "task-done")
    expect(page.locator(".outcome p.row.bad")).to_have_text("OVERWROTE 1 file")

    press(page, "Undo")
    expect(page.locator(".plan")).to_contain_text(re.compile("Would undo:.*removes 1 file.?made.txt"))
    assert (server.folder / "made.txt").exists()
    look(page, "task-plan")
    press(page, "Undo it")
    record = page.locator(".reversal")
    expect(record).to_contain_text(
        re.compile("Undid:.*removed 1 file.?made.txt.*kept for 14 days.*kept --restore")
    )
    assert not (server.folder / "made.txt").exists()
    look(page, "task-undone")
    press(page, "Redo"), press(page, "Redo it")
    expect(record).to_contain_text("Redid:")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    assert (server.folder / "made.txt").exists()


ANSWER = f"""## Two logs

Which one do you mean? {MARKUP} <script>document.title = 'hit'</script>

| File | Size |
|---|--:|
| `a.log` | 12 kB |
| src/__init__.py | 3 B |

- **the old** one, or [the docs](https://example.test/docs)
- [script](javascript:document.title='hit'), [data](data:text/html,x), [here](/tasks)
- ![pixel](https://example.test/pixel.png)
"""


@both_sizes
def test_a_conversation_by_keyboard(server, page):
    server.endpoint.play(lambda request: say(ANSWER) if len(request["messages"]) == 2 else obedient(request))
    (server.folder / "a.log").touch()
    keys = page.keyboard

    def tab_to(name):
        wanted = page.get_by_role("button", name=name).or_(page.get_by_label(name)).locator("visible=true")
        expect(wanted).to_be_enabled()
        for _ in range(40):
            if wanted.evaluate("each => each === document.activeElement"):
                return
            keys.press("Tab")
        pytest.fail(f"Tab does not reach {name}")

    page.goto(server.url)
    expect(page.get_by_label("Token")).to_be_focused()
    keys.type(f"{TOKEN}\n")
    tab_to("Request"), keys.type("delete the log"), tab_to("Folder"), keys.type(f"{server.folder.name}\n")
    answer = page.locator(".answer").first
    expect(answer.locator("strong")).to_have_text("the old")
    expect(answer.locator("td")).to_have_text(["a.log", "12 kB", "src/__init__.py", "3 B"])
    expect(answer).to_contain_text(MARKUP)
    assert answer.locator("[href]").evaluate_all("all => all.map((each) => each.href)") == [
        "https://example.test/docs"
    ]
    assert answer.locator("script").count() == 0 and page.title() == "bash-agent"
    look(page, "answer")

    tab_to("Reply"), keys.type("rm a.log")
    page.reload()
    expect(page.get_by_label("Reply")).to_have_value("rm a.log")
    tab_to("Reply"), keys.press("Control+Enter")
    tab_to("Yes"), keys.press("Enter")
    expect(page.locator(".outcome").last).to_contain_text("DELETED 1 file")
    expect(page.get_by_label("Reply")).to_have_value("")
    assert "Which one do you mean?" in server.endpoint.requests[-1]["messages"][2]["content"]
    look(page, "conversation")
    tab_to("Undo"), keys.press("Enter"), tab_to("Undo it"), keys.press("Enter")
    expect(page.locator(".facts").last).to_contain_text("undone")
    assert os.listdir(server.folder) == ["a.log"]


@both_sizes
def test_the_list_tells_outcomes_apart_and_finds_them(server, page):
    mark = server.folder.name
    server.endpoint.play(
        lambda it: refuse("no", 403) if "broken" in it["messages"][1]["content"] else obedient(it)
    )
    requests = ("echo Straße", "ls missing", "broken", "touch refused", "touch undone", "touch cancelled")
    names = [server.ask(f"{each} # {mark}") for each in requests]
    server.answer(names[3], "no"), server.approve(names[4]), server.post(f"/tasks/{names[4]}/undo")
    server.question(names[5]), server.post(f"/tasks/{names[5]}/cancel")
    visit(page, server)
    labels = page.locator("#tasks .label")
    page.get_by_label("Search").fill(mark.upper())
    expect(labels).to_have_text(["cancelled", "undone", "refused", "failed", "command failed", "done"])
    colours = labels.evaluate_all("all => all.map((each) => getComputedStyle(each).color)")
    assert len(set(colours)) == 5
    expect(page.locator("#tasks time")).to_have_text([re.compile(r"\d:\d\d")] * 6)
    look(page, "list")
    page.get_by_label("Outcome").select_option("Failed")
    expect(labels).to_have_text(["failed", "command failed"])
    page.get_by_label("Search").fill(f"STRASSE {mark}")
    expect(page.locator("#list-end")).to_have_text("No task matches.")
    page.get_by_label("Outcome").select_option("Any outcome")
    expect(labels).to_have_text(["done"])


def test_a_second_tabs_undo_leaves_the_record(server, page):
    name = server.approve(server.ask("touch made"))["id"]
    visit(page, server, name), visit(second := page.context.new_page(), server, name)
    press(second, "Undo")
    expect(second.locator(".plan")).to_contain_text("Would undo")
    second.route("**/tasks?thread=*", lambda route: None)  # so that it does not learn of the first in time
    press(page, "Undo"), press(page, "Undo it")
    expect(page.locator(".reversal")).to_contain_text("removed 1 file")
    with second.expect_response("**/undo?*"):
        press(second, "Undo it")
    second.unroute_all(behavior="ignoreErrors")
    page.reload()
    for tab in (page, second):
        expect(tab.locator(".reversal")).to_contain_text(re.compile("Undid:.*removed 1 file.?made"))
        expect(tab.locator("#task")).not_to_contain_text("nothing to undo")


def test_an_undo_waits_for_a_busy_worker(server, page):
    name = server.approve(server.ask("touch made"))["id"]
    for each in (busy := [server.ask("sleep 275") for _ in range(4)]):
        server.until(each, "running")
    visit(page, server, name)
    press(page, "Undo")
    expect(page.locator(".plan")).to_contain_text("local is busy")
    look(page, "undo-busy")
    press(page, "Queue the undo")
    expect(page.locator(".reversal")).to_have_text(
        "The undo is queued, and will be done when local has room for it."
    )
    expect(page.locator(".facts")).to_contain_text("undo queued")
    assert os.listdir(server.folder) == ["made"]
    server.post(f"/tasks/{busy[0]}/cancel")
    expect(page.locator(".reversal")).to_contain_text("removed 1 file")
    assert os.listdir(server.folder) == []


_LEFT_EDGES = """(node, letters) => [...letters].map((letter) => {
    const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), range = new Range();
    while (!walker.nextNode().data.includes(letter));
    const at = walker.currentNode.data.indexOf(letter);
    range.setStart(walker.currentNode, at), range.setEnd(walker.currentNode, at + 1);
    return range.getBoundingClientRect().left;
})"""


def test_names_are_shown_as_they_are(server, page):
    names = ["trail ", "two  spaces.txt", "אב", "שלום עת.txt"]
    for name in (*names, "trail", "two spaces.txt"):
        (server.folder / name).touch()
    visit(page, server, server.ask("mv אב גד; rm 'trail ' two\\ \\ * ש*; touch 'new '"))
    items = page.locator(".question li")
    expect(items).to_have_count(5)
    shown = [f"{name} (0 B)" for name in names if name != "אב"]
    assert items.all_inner_texts() == [*shown, "אב -> גד", "new "]
    assert [each.locator(".space").count() for each in items.all()] == [1, 1, 0, 0, 1]
    for node, from_the_left in (
        (items.nth(2), "תעםש."),
        (items.nth(3), "בא>דג"),
        (page.locator(".question .command"), "vבאדג;"),
    ):
        edges = node.evaluate(_LEFT_EDGES, from_the_left)
        assert edges == sorted(set(edges))
    look(page, "names")


def test_the_models_words_and_lost_work_are_as_at_the_terminal(server, page, need):
    need("git")
    commit = "git -c user.name=n -c user.email=e@example.com commit -qm a"
    script = f"git init -q; echo 1 > a.py; git add .; {commit}; echo 2 >> a.py"
    subprocess.run(script, shell=True, cwd=server.folder, check=True)
    words = {"content": "I will **start over** from the last commit."}
    call = call_delta("exec_bash_command", {"cmd": "git reset --hard"}, 0)
    server.endpoint.play(stream(words, call, finish="tool_calls"), "Done.")
    server.ask("start over")
    visit(page, server)
    card = page.locator("#inbox .card")
    expect(card.locator(".words strong")).to_have_text("start over")
    expect(card).to_contain_text(re.compile("LOSES WORK.?discards uncommitted changes to a.py"))
    look(page, "words")
    card.locator(".host").click()
    expect(page.locator(".log .words")).to_have_text("I will start over from the last commit.")
    page.locator(".question").get_by_role("button", name="Yes").click()
    expect(page.locator(".outcome")).to_contain_text(
        re.compile("LOST WORK.?discarded uncommitted changes to a.py")
    )


def test_progress_is_live_and_long_output_is_kept(server, page):
    progress = r"printf '\r 10%%'; until [ -e go ]; do sleep 0.1; done; printf '\r100%%\n'"
    visit(page, server, server.ask(f"{progress}; seq -f 'line %g {'x' * 80}' 1500"))
    output = page.locator(".output")
    expect(output).to_have_text("10%")
    (server.folder / "go").touch()
    for _ in range(2):
        expect(page.locator(".facts")).to_contain_text("done")
        expect(page.locator(".answer")).to_be_visible()
        lines = output.inner_text().splitlines()
        assert lines == [" 10%", "100%", *(f"line {number + 1} {'x' * 80}" for number in range(1500))]
        page.reload()


def test_a_stopped_server_is_noticed_and_nothing_typed_is_lost(server, page):
    name = server.ask("touch made")
    visit(page, server), visit(other := page.context.new_page(), server, name)
    page.get_by_label("Reason for a no").fill("a reason")
    page.get_by_label("Request").fill(request := f"echo {server.folder.name}")
    for tab in (page, other):
        expect(tab.get_by_role("button", name="Yes")).to_be_enabled()
    server.popen.send_signal(signal.SIGSTOP)
    try:
        press(other, "Yes"), press(page, "Submit")
        for tab in (page, other):
            expect(tab.get_by_role("alert")).to_contain_text("The server is not answering", timeout=20_000)
        expect(page.locator("#submit .problem")).to_contain_text("safe to send again")
        expect(other.get_by_role("button", name="Yes")).to_be_enabled()
        expect(page.get_by_label("Reason for a no")).to_have_value("a reason")
        look(page, "stopped")
    finally:
        server.popen.send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_be_hidden()
    page.reload()
    expect(page.get_by_label("Request")).to_have_value(request)
    press(page, "Submit")
    expect(page.locator(".answer")).to_be_visible()
    assert len(server.get("/tasks", q=request)) == 1
