"""Chat templates, against jinja2 as transformers sets it up."""

import json

import pytest
from downloads import download
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": 2, "metric": True, "at": None}}
MESSAGES = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": "Is it \"cold\" or 'mild'?\t😀\x07\\"},
    {"role": "assistant", "reasoning": "Look it up.", "tool_calls": [{"function": CALL}]},
    {"role": "tool", "content": [{"type": "text", "text": "-3.5"}]},
]
TOOLS = [{"name": "weather", "parameters": {"z": 1e-5, "a": [], "m": {}, "n": [1.0, 1e16, -0.5]}}]

EXPRESSIONS = r"""
1 + 2 * 3 - -4, 7 // -2, -7 % 3, 7 / 2, 2 ** 3 ** 2, 2 ** -1
7.5 // 2, -7.5 % 2, 1_000 + 1e3, true + 1
'a' ~ 1 ~ none ~ nothing ~ [1.0], 'ab' * 2, 2 * [0], [1] + [2], (1,), (), 'a' "b", -3 | abs
1 < 2 <= 2 != 3, 'a' < 'b', [1, 2] < [1, 3], 1 == 1.0, (1, 2) == [1, 2], {'a': 1} == {'a': 1}
'' or 0 or 'x', 1 and [], not 1 in [2], 'b' not in 'abc', 'role' in messages[0], 1 in nothing
1 if false else 2 if none else 3, (1 if false) is undefined, {1: {'b': 2}}[1].b, [[1, 2]].0.1
'\x41\u00e9\U0001F600\101\q\'\n', "\"", '}}', {'a': {'b': 1}}, {'a': 1, 'a': 2}
messages, tools, documents, bos_token, add_generation_prompt, extra
'héllo'[1], 'héllo'[-4:], 'abc'[::-1], [1, 2, 3, 4][3:0:-2], [1][5], 'abc'[9:], 'abcdef'[-9:9:4]
messages[9] is defined, messages[0].items is defined, messages[0]['name'] is defined, none.a
messages[0].get('x'), messages[0].get('x', 1), messages[0].keys() | list, {'a': 1}.items() | list
' a  b '.split(), 'a,b,,'.split(','), ' a b c '.split(none, 1)
'a::b::c'.rsplit('::', 1), ''.split(',')
' a\n'.strip(), 'xyaxy'.lstrip('yx'), 'a\n\n'.rstrip('\n'), 'a\r\nb\n\nc\n'.splitlines()
'ab'.startswith(('x', 'a')), 'ab'.endswith('a'), 'ab'.removeprefix('a'), 'ab'.removesuffix('x')
'aaa'.replace('a', 'bb', 2), 'ab'.replace('', '-')
'abab'.find('b'), 'a'.find('z'), 'aaaa'.count('aa')
'éA ß'.upper(), 'ÉA'.lower(), "it's a-b_C".title(), 'aB'.capitalize(), "it's a-b_C" | title
'-'.join(['a', 'b']), '{} {x} {{}}'.format(1, x='y'), ' a ' | trim, 1 | string
dict(*[{'a': 1}], **{'b': 2})
tools | tojson, tools | tojson(indent=2, sort_keys=true), {1: none} | tojson(separators=(',', ':'))
messages | tojson, messages[1] | tojson(ensure_ascii=true)
messages | map(attribute='role') | map('upper') | join(', '), messages | join('|', attribute='role')
messages | map(attribute='content', default='-') | list | length, messages | last | length
messages | selectattr('role', 'in', ['user', 'tool']) | list, [0, 1, ''] | select | list
messages | rejectattr('content') | list, [1, 2, 3] | reject('odd') | first, [] | first
'yes' if [] | select else 'no', none | selectattr('a') | list, 'ab' | list, 'ab' | reverse
['b', 'A', 'a'] | sort, [1, 3, 2] | sort(reverse=true), {'b': 1, 'A': 2} | dictsort, [1, 2] | sum
['a', 'A', 'b'] | unique | list, [2, 3, 1] | max, [2, 1] | min, [1, 2] | reverse | list
nothing | default('d'), none | default('d'), '' | d('d', true)
nothing | length, nothing | items | list
'3' | int, '3.7' | int, 'x' | int(5), 2.9 | int, '1.5' | float, none | int, 'a1' | replace(1, 2)
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', true, true), range(5, 0, -2) | list, dict(a=1)
1 is number, true is integer, 1.0 is float, 'a' is iterable, {} is sequence, [] is not mapping
0 is false, false is false, none is none, 4 is divisibleby 2, 1 is sameas true, 2 is gt(1)
strftime_now('%Y') | length, nothing is iterable, 'a'.type is defined
"""

TEMPLATES = [
    *("{{ " + line + " }}" for line in EXPRESSIONS.strip().splitlines()),
    "a\r\n  {% if true %}\n b\n\t{# c #}\n {{ 1 }}\n  {%+ endif +%}\n x {% set a = 1 %} y\n\n",
    " a \n {%- if true -%} \n b {{- 1 -}} c {#- d -#} e {#--#} {% endif %}",
    "{% if 1 %}\n  {% endif %}  {% if 1 %}{ } {% endif %}",
    """{% for m in messages if m.role != 'tool' %}
         {{ loop.index, loop.revindex0, loop.first, loop.last, loop.length, loop.cycle('a', 'b') }}
         {{ loop.previtem.role if loop.previtem }} {{ loop.nextitem is defined }}
       {% endfor %}{% for x in [] %}a{% else %}b{% endfor %}""",
    """{% set n = 0 %}{% set ns = namespace(n=0) %}
       {% for a, (b, c) in [[1, 'xy'], [2, 'zw'], [3, 'uv'], [4, 'st']] %}
         {% if a == 2 %}{% continue %}{% elif a == 4 %}{% break %}{% else %}{{ b, c, n }}{% endif %}
         {% set n = n + a %}{% set ns.n = ns.n + a %}
       {% endfor %}{{ n, ns.n }}""",
    """{% macro tree(x, depth=0, mark='-' * depth) %}{{ mark }}{{ top }}{{ hidden }}
       {% for y in x %}{% set hidden = 1 %}{{ tree(y, depth=depth + 1) }}{% endfor %}{% endmacro %}
       {% set top = 't' %}{{ tree([[[]], []]) | length }}{{ tree([[]]) }}""",
    """{% set a, b = 1, 2 %}{% set text | trim | upper %} x{{ a }}{% set b = 3 %} {% endset %}
       {{ '<' | safe }}{% filter upper %}y{% endfilter %}
       {% generation %}{{ text }}{{ b }}{% endgeneration %}""",
]


def ours(probe, folder, chats):
    """Each chat is its messages, tools, whether to add the prompt, and other variables."""
    requests = [
        {
            "messages": [{"role": each["role"], "json": json.dumps(each)} for each in messages],
            "tools": json.dumps(tools) if tools else "",
            "add_generation_prompt": prompt,
            "variables": json.dumps(variables),
        }
        for messages, tools, prompt, variables in chats
    ]
    return probe("chat", model=folder, chats=requests)["results"]


def theirs(template, messages, tools, prompt, variables):
    options = {"chat_template": template, "add_generation_prompt": prompt, "bos_token": "<s>"}
    return render_jinja_template([messages], tools, **options, **variables)[0][0]


def write_tokenizer(folder, template):
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    config = {"chat_template": template, "bos_token": "<s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_renders_as_jinja2_does(probe, tmp_path, template):
    write_tokenizer(tmp_path, template)
    chat = (MESSAGES, TOOLS, True, {"extra": [1, "two"]})
    (result,) = ours(probe, tmp_path, [chat])
    assert result.get("text", result) == theirs(template, *chat)


@pytest.mark.other_checkpoints
def test_a_real_chat(probe):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer*.json"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chats = [(MESSAGES[:2], None, False, {}), (MESSAGES[1:2], None, True, {})]
    for (messages, _, prompt, _), result in zip(chats, ours(probe, folder, chats), strict=True):
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=prompt, tokenize=False)
        assert result == {"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)}
