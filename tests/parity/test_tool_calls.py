"""Reading calls of tools from an answer, and forcing them."""

import json

import pytest
import tenslet as ts
from test_structured_output import Writer
from tiny_decoders import TEMPLATE, write_decoder
from tool_templates import TOOL_TEMPLATES

jsonschema = pytest.importorskip("jsonschema")

SCHEMAS = {
    "add": {
        "properties": {"x": {"$ref": "#/$defs/x"}},
        "required": ["x"],
        "$defs": {"x": {"maximum": 5}},
    },
    "say": {"type": "object", "properties": {"text": {"type": "string", "maxLength": 5}}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
ADD = '{"name": "add", "arguments": {"x": 123456789012345678901234567890}}'
ADDED = ("add", '{"x": 123456789012345678901234567890}')
TRICKY = r'{"text": "</tool_call> } \" é\\"}'
SAY = '{"parameters": ' + TRICKY + ', "other": {"arguments": {}}, "name": "say"}'
SAID = ("say", TRICKY)


def tagged(call):
    return f"<tool_call>\n{call}\n</tool_call>"


def parse(format, pieces):
    parser = ts.models.ToolCallParser(format, TOOLS)
    parts = [*map(parser.push, pieces), parser.finish()]
    calls = [(call.name, call.arguments) for part in parts for call in part.calls]
    return "".join(part.text for part in parts), calls


@pytest.mark.parametrize(
    ("format", "answer", "text", "calls"),
    [
        ("hermes", f"{tagged(ADD)}\n{tagged(SAY)}\n", "", [ADDED, SAID]),
        ("hermes", f"So é <\n\n{tagged(ADD)} done. ", "So é < done. ", [ADDED]),
        ("hermes", f"<<tool_call>{ADD}", "<", [ADDED]),
        ("hermes", tagged('{"name": "say"}'), "", [("say", "{}")]),
        ("hermes", f"{tagged('{oops}')}{tagged(ADD)}<tool", tagged("{oops}") + "<tool", [ADDED]),
        ("llama3", f" {ADD}; {SAY}\n", "", [ADDED, SAID]),
        ("llama3", f"{ADD} and {ADD}", f" and {ADD}", [ADDED]),
    ],
)
def test_calls_are_found_however_the_answer_is_cut(format, answer, text, calls):
    assert parse(format, answer) == (text, calls)
    for at in range(len(answer)):
        assert parse(format, [answer[:at], answer[at:]]) == (text, calls)


@pytest.mark.parametrize(
    ("format", "answer"),
    [
        ("hermes", " a <tool b <tool_call "),
        ("hermes", tagged(ADD)[:30]),
        ("hermes", tagged(ADD.replace("add", "other"))),
        ("hermes", tagged('{"name": "add", "arguments": [1]}')),
        ("hermes", tagged("[" * 100_000 + "]" * 100_000)),
        ("llama3", f"Call {ADD}"),
        ("llama3", f'{{"name": 1}} {ADD}'),
        ("llama3", ADD[:-1]),
    ],
    ids=lambda value: value[:30],
)
def test_all_else_stays_text(format, answer):
    assert parse(format, answer) == parse(format, [answer]) == (answer, [])


@pytest.mark.parametrize("format", TOOL_TEMPLATES)
def test_text_is_not_held_back(format):
    assert ts.models.ToolCallParser(format, TOOLS).push("Hello, a < b").text == "Hello, a < b"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    write_decoder(folder, "mistral")
    return folder


@pytest.mark.parametrize(
    ("template", "format"),
    [
        *((template, format) for format, template in TOOL_TEMPLATES.items()),
        (TEMPLATE, None),
        ("{{ raise_exception('no tools') }}", None),
        ("<tool_call>\n<function=probe>\n</function>\n</tool_call>", None),
    ],
)
def test_the_format_is_that_of_the_template(folder, template, format):
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    assert ts.models.find_tool_format(ts.models.Tokenizer.load(folder)) == format


@pytest.mark.parametrize("format", TOOL_TEMPLATES)
def test_forced_calls_are_read_back_and_valid(folder, format):
    writer = Writer(folder)
    names = set()
    for answer in writer.answers(writer.compiler.tool_calls(format, TOOLS), 24):
        text, calls = parse(format, [answer])
        assert calls and not text
        for name, arguments in calls:
            jsonschema.validate(json.loads(arguments), SCHEMAS[name])
            names.add(name)
    assert names == set(SCHEMAS)


def test_what_each_choice_allows(folder):
    compiler = ts.models.GrammarCompiler(ts.models.Tokenizer.load(folder))
    good, bad = ('{"name": "add", "arguments": {"x": ' + x + "}}" for x in "56")
    one, two = tagged(good), tagged(good) + "\n" + tagged(good)

    def allowed(format, answers, **choice):
        return list(filter(compiler.tool_calls(format, TOOLS, **choice).matches, answers))

    answers = [one, two, "a <tool <b", "<<" + one, tagged(bad), "<<tool_call>x"]
    assert allowed("hermes", answers) == answers[:2]
    assert allowed("hermes", answers, parallel=False) == [one]
    assert allowed("hermes", answers, required=False) == answers[:4]
    assert allowed("hermes", answers, required=False, parallel=False) == [one, *answers[2:4]]
    answers = [text.replace("arguments", "parameters") for text in (good, "a {", bad, "\n" + bad)]
    assert allowed("llama3", answers) == answers[:1]
    assert allowed("llama3", answers, required=False) == answers[:2]

    with pytest.raises(ts.UnsupportedError, match="tool f: #/not cannot be enforced"):
        compiler.tool_calls("hermes", [{"name": "f", "parameters": {"not": {}}}])
    with pytest.raises(ts.ArgumentError, match="tool add: is given twice"):
        compiler.tool_calls("hermes", TOOLS * 2)
