"""The built-in chat page, in headless Chromium. Screenshots are left in each test's folder."""

import json
import re
import shutil
from contextlib import closing

import pytest
from chromium import SHIFT, Chromium
from serving import Server
from tiny_models import random_model, scripted_model

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")

MARKUP = ["<b>bold</b>", " <img src=x onerror=alert(1)>", "\n  &amp; é😀 ", "w" * 150]
ANSWER = "".join(MARKUP)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    scripted = scripted_model(tmp_path_factory.mktemp("scripted"), MARKUP)
    endless = random_model(tmp_path_factory.mktemp("endless"))
    (endless / "generation_config.json").write_text('{"min_new_tokens": 1000000}')
    return ["-m", f"<i>scripted</i>={scripted}", "-m", f"endless={endless}"]


@pytest.fixture(scope="module")
def server(models):
    with Server(*models) as server:
        yield server


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with closing(Chromium(tmp_path_factory.mktemp("profile"))) as chromium:
        yield chromium


@pytest.fixture
def page(chromium):
    yield chromium
    assert not chromium.seen("Runtime.exceptionThrown")
    entries = [event["entry"] for event in chromium.seen("Log.entryAdded")]
    assert not [entry for entry in entries if entry["source"] == "security"]


def focused(page):
    return page.value("document.activeElement.id || document.activeElement.localName")


def ask(page, question):
    page.type(question)
    page.press("Enter")


def wait_for_end(page):
    page.wait_for("!document.querySelector('#retry').hidden")


def requests(page):
    return [event["request"] for event in page.seen("Network.requestWillBeSent")]


def last_chat(page):
    body = json.loads(requests(page)[-1]["postData"])
    return [(message["role"], message["content"]) for message in body["messages"]]


def tab_to(page, name):
    for _ in range(8):
        page.press("Tab", SHIFT)
        if focused(page) == name:
            return
    pytest.fail(f"the keyboard does not reach {name}")


def test_a_chat_from_the_keyboard_in_which_text_stays_text(page, server):
    page.open(server.url)
    assert page.value("[...model.options].map(o => o.text)") == ["<i>scripted</i>", "endless"]
    page.type("<u>One</u>")
    page.press("Enter", SHIFT)
    ask(page, "more")
    wait_for_end(page)
    assert page.texts(".question, .answer") == ["<u>One</u>\nmore", ANSWER]
    assert not page.value("document.querySelectorAll('b, i, u, img').length")
    assert re.fullmatch(r"5 tokens( · [\d.]+ tokens/s)?", page.texts(".note")[0])

    tab_to(page, "summary")
    page.press("Enter")
    page.press("Tab")
    page.type("Be brief.")
    page.click("#message")
    ask(page, "Two")
    wait_for_end(page)
    first = [("user", "<u>One</u>\nmore"), ("assistant", ANSWER)]
    chat = [("system", "Be brief."), *first, ("user", "Two")]
    assert last_chat(page) == chat

    count = len(requests(page))
    tab_to(page, "retry")
    page.press("Enter")
    wait_for_end(page)
    assert (len(requests(page)), last_chat(page)) == (count + 1, chat)
    assert (page.texts(".answer"), focused(page)) == ([ANSWER] * 2, "message")

    tab_to(page, "clear")
    page.press("Enter")
    assert page.texts("section, #retry") == []
    assert all(each["url"].startswith((server.url, "data:")) for each in requests(page))


@pytest.mark.parametrize("how", ["Escape", "#stop", "#clear"])
def test_an_answer_streams_until_it_is_stopped(page, server, how):
    page.open(server.url)
    page.value("model.value = 'endless'")
    ask(page, "Go on")
    page.wait_for("document.querySelector('.note').textContent.includes('tokens/s')")
    assert page.texts("footer button") == ["Stop"]
    (page.press if how == "Escape" else page.click)(how)
    page.wait_for("document.querySelector('#stop').hidden")
    server.wait_until_idle()
    assert (page.texts("footer button"), focused(page)) == (["Send"], "message")
    if how != "#clear":
        assert page.texts(".answer")[0] and page.texts(".note")[0].endswith("tokens/s · Stopped")


def test_a_refusal_is_shown_and_its_question_is_not_sent_again(page, models):
    with Server(*models, "--cache-tokens", 512) as server:
        page.open(server.url)
        ask(page, "long " * 200)
        wait_for_end(page)
        assert "512" in page.texts(".note.failed")[0]
        ask(page, "Short")
        wait_for_end(page)
        assert (last_chat(page), page.texts(".answer")) == ([("user", "Short")], ["", ANSWER])
    page.click("#retry")
    page.wait_for("document.querySelector('section:last-child .failed')")
    assert page.texts(".note.failed")[1] == "The server cannot be reached."


def test_it_asks_for_a_key(page, models, tmp_path):
    key = "the-right-key-of-this-test"
    with Server(*models, key=key) as server:
        page.open(server.url)
        assert (page.texts("#notice"), focused(page)) == (["This server needs an API key."], "key")
        ask(page, "wrong")
        page.wait_for("notice.textContent.includes('refused')")
        page.screenshot(tmp_path / "key.png")
        ask(page, key)
        page.wait_for("document.querySelector('#key-form').hidden")
        ask(page, "Hello")
        wait_for_end(page)
        assert page.texts(".answer") == [ANSWER]
        assert page.value("localStorage.length + sessionStorage.length + document.cookie") == "0"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone(page, server, scheme, tmp_path):
    page.open(server.url, width=320, height=560, scheme=scheme)
    for _ in range(3):
        page.click("#message")
        page.type("x" * 60)
        page.click("#send")
        wait_for_end(page)
    page.screenshot(tmp_path / "phone.png")
    assert page.texts(".answer") == [ANSWER] * 3
    boxes = "[...document.querySelectorAll('{}')].map(e => e.getBoundingClientRect())"
    assert page.value(boxes.format("body *") + ".every(b => b.left >= 0 && b.right <= 320)")
    assert page.value(boxes.format("#retry, #send") + ".every(b => b.top > 0 && b.bottom <= 560)")
    assert page.value("document.querySelector('main').scrollWidth") == 320
    red = re.search(r"\d+", page.value("getComputedStyle(document.body).backgroundColor"))
    assert (int(red[0]) < 128) == (scheme == "dark")
