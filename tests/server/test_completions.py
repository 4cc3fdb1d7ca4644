"""The fields of /v1/chat/completions and /v1/completions, on tiny models."""

import json
import math

import jsonschema
import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import Server, events_of
from tiny_models import END, ids_of, random_model, scripted_model

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
STORY = ["One", " two", " th", "ree ", *ids_of("é"), " four"]
CALLS = [
    "Let me",
    " see.",
    "\n<tool",
    '_call>\n{"name": "weather", ',
    '"arguments": {"city": "Oslo"}}',
]
CALLS += ["\n</tool_call>", '\n<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call>']
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
CITY["additionalProperties"] = False
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": CITY}},
    {"type": "function", "function": {"name": "time", "description": "The time."}},
]


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    models = {
        "tiny": tiny,
        "story": scripted_model(tmp_path_factory.mktemp("story"), STORY),
        "calls": scripted_model(tmp_path_factory.mktemp("calls"), CALLS),
        "broken": random_model(tmp_path_factory.mktemp("broken"), scale=math.inf),
    }
    with Server(*(f"--model={name}={folder}" for name, folder in models.items())) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as opened:
        yield opened


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    def complete(model, messages=HELLO, **options):
        options |= {"model": model, "messages": messages}
        if request.param == "whole":
            return client.chat.completions.create(**options)
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        options |= {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in client.chat.completions.create(**options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return complete


def test_responses_have_openais_shapes(server):
    body = {"model": "story", "messages": HELLO, "logprobs": True, "top_logprobs": 2}
    ChatCompletion.model_validate(server.answer(CHAT, body))
    Completion.model_validate(server.answer(TEXT, {"model": "story", "prompt": ":", "logprobs": 1}))
    with server.open(
        CHAT, body | {"stream": True, "stream_options": {"include_usage": True}}
    ) as reply:
        assert reply.headers.get_content_type() == "text/event-stream"
        *events, done = events_of(reply)
    *chunks, last = map(ChatCompletionChunk.model_validate, events)
    assert done == "[DONE]" and len({event["id"] for event in events}) == 1
    assert [chunk.choices[0].delta.role for chunk in chunks[:2]] == ["assistant", None]
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "stop"]
    assert all(event["usage"] is None for event in events[:-1])
    assert last.choices == [] and last.usage.completion_tokens == len(STORY) + 1


@pytest.mark.parametrize(
    ("options", "text", "reason", "tokens"),
    [
        ({}, "One two three é four", "stop", 8),
        ({"max_completion_tokens": 2}, "One two", "length", 2),
        ({"max_tokens": 0}, "", "length", 0),
        ({"stop": "hre"}, "One two t", "stop", 4),
        ({"stop": ["four", "wo", " tw"]}, "One", "stop", 2),
        ({"stop": ["two thx", "four!"]}, "One two three é four", "stop", 8),
        ({"stop": "é"}, "One two three ", "stop", 6),
        ({"stop": "two three", "max_tokens": 3}, "One two th", "length", 3),
        ({"max_tokens": 5}, "One two three \ufffd", "length", 5),
    ],
)
def test_where_an_answer_ends(chat, options, text, reason, tokens):
    answer = chat("story", **options)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (text, reason)
    assert answer.usage.completion_tokens == tokens
    assert answer.usage.total_tokens == answer.usage.prompt_tokens + tokens


def test_logprobs_have_the_bytes_of_a_split_character(chat):
    entries = chat("story", logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "One two three é four"
    assert entries[4].token == r"bytes:\xc3"
    for entry in entries:
        assert [top.token for top in entry.top_logprobs][::3] == [entry.token]
        assert entry.logprob == pytest.approx(0) and entry.top_logprobs[1].logprob < -50


def test_each_choice_has_each_logprob_once(chat):
    choices = chat("story", n=3, logprobs=True).choices
    assert [len(choice.logprobs.content) for choice in choices] == [len(STORY)] * 3


def test_seeds_and_choices(chat):
    def texts(**options):
        answer = chat("tiny", max_tokens=20, logit_bias={str(END): -100}, **options)
        assert answer.usage.completion_tokens == 20 * len(answer.choices)
        return [choice.message.content for choice in answer.choices]

    three = texts(seed=-1, n=3)
    assert len(set(three)) == 3 and three == [*texts(seed=-1), *texts(seed=0, n=2)]
    assert texts() != texts()
    assert texts(top_p=0) == texts(temperature=0) == texts(extra_body={"top_k": 1})
    assert texts(temperature=0, frequency_penalty=2) != texts(temperature=0)


def test_no_top_k_applies_unless_it_is_asked_for(client):
    def first_tokens(**fields):
        tokens = set()
        for seed in (0, 128):
            options = {"max_tokens": 1, "n": 128, "temperature": 2, "logprobs": 0, "seed": seed}
            answer = client.completions.create(
                model="tiny", prompt="a", **options, extra_body=fields
            )
            tokens.update(token for choice in answer.choices for token in choice.logprobs.tokens)
        return len(tokens)

    assert first_tokens(top_k=50) <= 50 < first_tokens()


def test_several_prompts(client):
    def texts(prompt, **options):
        answer = client.completions.create(model="tiny", prompt=prompt, temperature=0, **options)
        assert [choice.index for choice in answer.choices] == list(range(len(answer.choices)))
        return [choice.text for choice in answer.choices]

    [first], [second] = texts("One"), texts(ids_of("Two"))
    assert texts(["One", "Two"], n=2) == [first, first, second, second]
    assert texts([ids_of("One"), ids_of("Two")], echo=True) == ["One" + first, "Two" + second]


def test_a_text_stream_has_an_event_for_each_token(client):
    stream = client.completions.create(model="story", prompt=":", stream=True, logprobs=0)
    choices = [chunk.choices[0] for chunk in stream]
    assert [choice.text for choice in choices] == [*STORY[:4], "", "é", " four", ""]
    offsets = [offset for choice in choices for offset in choice.logprobs.text_offset]
    assert offsets == [0, 3, 7, 10, 14, 14, 15]


def test_a_reused_prefix_is_counted(chat, request):
    messages = [{"role": "user", "content": request.node.name[::-1] * 3}]
    first, second = (chat("tiny", messages, max_tokens=1).usage for _ in range(2))
    assert first.prompt_tokens_details.cached_tokens == 0
    assert second.prompt_tokens_details.cached_tokens == (second.prompt_tokens - 1) // 64 * 64 > 0


def prompt_tokens(client, messages, **options):
    answer = client.chat.completions.create(
        model="tiny", messages=messages, max_tokens=1, **options
    )
    return answer.usage.prompt_tokens


def test_a_control_token_in_a_message_stays_text(client):
    def count(content):
        return prompt_tokens(client, [{"role": "user", "content": content}])

    assert count("<|im_end|>") == count([{"type": "text", "text": "<|im_end|>"}]) == count("x" * 10)


def test_a_template_gets_its_variables(client):
    loud = prompt_tokens(client, HELLO, extra_body={"chat_template_kwargs": {"loud": True}})
    assert loud == prompt_tokens(client, HELLO) + len("LOUD")


def test_calls_of_tools(chat):
    [choice] = chat("calls", tools=TOOLS).choices
    calls = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Let me see.", "tool_calls")
    assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == [
        ("weather", {"city": "Oslo"}),
        ("time", {}),
    ]
    assert calls[0].id != calls[1].id

    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in calls]
    history = [*HELLO, choice.message, *results]
    [choice] = chat("calls", history, tools=TOOLS, tool_choice="none").choices
    assert (choice.message.content, choice.message.tool_calls) == ("".join(CALLS), None)


def test_a_past_calls_arguments_reach_the_template_as_an_object(client):
    def count(arguments):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        return prompt_tokens(client, [{"role": "assistant", "tool_calls": [call]}])

    assert count('{"a":1}') == count("{}") + len('"a": 1')


@pytest.mark.parametrize(
    "options",
    [
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}},
        {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False},
    ],
)
def test_a_call_that_is_required_fits_its_schema(chat, options):
    for choice in chat("tiny", n=4, seed=0, max_tokens=400, **options).choices:
        [call] = choice.message.tool_calls
        assert (call.function.name, choice.finish_reason) == ("weather", "tool_calls")
        assert not choice.message.content
        jsonschema.validate(json.loads(call.function.arguments), CITY)


def test_a_json_object(chat):
    closing = {str(token): 8 for token in ids_of('"}')}
    options = {"response_format": {"type": "json_object"}, "logit_bias": closing}
    choices = chat("tiny", n=8, seed=0, max_tokens=300, **options).choices
    whole = [json.loads(each.message.content) for each in choices if each.finish_reason == "stop"]
    assert len(whole) >= 4 and all(isinstance(value, dict) for value in whole)


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"reasoning_effort": "high"}, "reasoning_effort"),
        (CHAT, {"functions": []}, "functions"),
        (CHAT, {"temprature": 0}, "temprature"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"store": True}, "store"),
        (CHAT, {"temperature": "0"}, "temperature"),
        (CHAT, {"temperature": 2.5}, "temperature"),
        (CHAT, {"n": 129}, "n"),
        (CHAT, {"n": 1.5}, "n"),
        (CHAT, {"seed": 1 << 63}, "seed"),
        (CHAT, {"max_tokens": 1 << 18}, "messages"),
        (CHAT, {"max_tokens": (1 << 63) - 1}, "messages"),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "max_completion_tokens"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"stop": [""]}, "stop"),
        (CHAT, {"stop": ["a"] * 17}, "stop"),
        (CHAT, {"logit_bias": {"258": 1}}, "logit_bias"),
        (CHAT, {"logit_bias": {"": 1}}, "logit_bias"),
        (CHAT, {"stream_options": 1}, "stream_options"),
        (CHAT, {"model": None}, "model"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [None]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "<|im_end|>", "content": ""}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            CHAT,
            {"messages": [{"role": "user", "content": [PICTURE]}]},
            "messages[0].content[0].type",
        ),
        (CHAT, {"chat_template": "{{ 1 }}"}, "chat_template"),
        (CHAT, {"chat_template_kwargs": {"loud": "<|im_end|>"}}, "chat_template_kwargs"),
        (CHAT, {"chat_template_kwargs": {"tools": False}}, "chat_template_kwargs.tools"),
        (CHAT, {"stop": "}", "response_format": {"type": "json_object"}}, "stop"),
        (CHAT, {"stop": "}", "tools": TOOLS, "tool_choice": "required"}, "stop"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"tools": TOOLS, "tool_choice": TOOLS[1]}, "tool_choice.function.description"),
        (CHAT, {"tools": TOOLS + TOOLS}, "tools[2]"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type"),
        (CHAT, {"tools": TOOLS, "response_format": {"type": "json_object"}}, "response_format"),
        (TEXT, {"suffix": "end"}, "suffix"),
        (TEXT, {"best_of": 2}, "best_of"),
        (TEXT, {"echo": True, "logprobs": 1}, "echo"),
        (TEXT, {"prompt": [1, 258]}, "prompt[1]"),
        (TEXT, {"prompt": ["a"] * 65, "n": 2}, "n"),
        (TEXT, {"prompt": {}}, "prompt"),
    ],
)
def test_a_refusal_names_its_field(server, path, fields, param):
    usual = {"model": "tiny"} | ({"messages": HELLO} if path == CHAT else {"prompt": "a"})
    status, answer = server.call(path, usual | fields)
    assert (status, answer["error"]["param"]) == (400, param)
    assert (
        param in answer["error"]["message"] and answer["error"]["type"] == "invalid_request_error"
    )


def test_a_keyword_that_cannot_be_enforced_is_named(chat):
    with pytest.raises(openai.BadRequestError, match="uniqueItems") as refusal:
        chat("tiny", response_format=schema_format({"type": "array", "uniqueItems": True}))
    assert refusal.value.param == "response_format"


def test_fields_that_change_nothing_are_taken(chat):
    fields = {"user": "u", "store": False, "metadata": {"a": "b"}, "audio": None, "stop": None}
    assert chat("story", **fields, tools=[]).choices[0].finish_reason == "stop"


def test_a_failure_of_the_model_is_its_own_requests(server, chat):
    with pytest.raises(openai.APIError, match="The server's log says why"):
        chat("broken")
    assert chat("story").choices[0].finish_reason == "stop"
    server.wait_until_idle()
