"""What a grammar lets a tiny random model write, against jsonschema."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import re
import uuid
from typing import Annotated, Literal

import numpy as np
import pytest
import tenslet as ts
from tiny_decoders import write_decoder

jsonschema = pytest.importorskip("jsonschema")
pydantic = pytest.importorskip("pydantic")

END = 2


class Writer:
    """A random model, which is nudged to close what it opens."""

    def __init__(self, folder, device="cpu"):
        self.model = ts.models.load(folder, dtype=ts.float32, device=device)
        self.tokenizer = ts.models.Tokenizer.load(folder)
        self.compiler = ts.models.GrammarCompiler(self.tokenizer)
        self.engine = ts.models.Engine(self.model)
        self.bytes = [ts.models.token_bytes(self.tokenizer, id) for id in range(520)]
        nudges = {b'"': 4, b"}": 2, b"]": 2, b",": 2, b"\\": 3}
        self.bias = {id: nudges[text] for id, text in enumerate(self.bytes) if text in nudges}

    def submit(self, grammar, seed, max_tokens=200):
        options = {"top_k": 0, "temperature": 1.3, "logit_bias": self.bias, "seed": seed}
        return self.engine.submit([1, 5 + seed % 400], max_tokens, grammar=grammar, **options)

    def finished_texts(self, streams):
        """None for each that did not finish."""
        texts = [self.tokenizer.decode([token.id for token in stream]) for stream in streams]
        return [
            t if s.finish_reason == "stop" else None for t, s in zip(texts, streams, strict=True)
        ]

    def answers(self, grammar, count):
        texts = self.finished_texts([self.submit(grammar, seed) for seed in range(count)])
        assert texts.count(None) <= count / 2
        return [text for text in texts if text is not None]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Their tokenizers are byte-level, and SentencePiece with byte fallback."""
    folders = {family: tmp_path_factory.mktemp(family) for family in ("llama", "mistral")}
    for family, folder in folders.items():
        write_decoder(folder, family)
    return folders


@pytest.fixture(scope="module", params=["llama", "mistral"])
def each_writer(folders, request):
    return Writer(folders[request.param])


@pytest.fixture(scope="module")
def writer(folders):
    return Writer(folders["llama"])


def random_schema(draw, depth=0):
    def child():
        return random_schema(draw, depth + 1)

    def some(**keywords):
        return {key: value for key, value in keywords.items() if draw.random() < 0.6}

    def bounds(least, most):
        keys = (
            draw.choice(["minimum", "exclusiveMinimum"]),
            draw.choice(["maximum", "exclusiveMaximum"]),
        )
        return some(**dict(zip(keys, (least, most), strict=True)))

    def an_object():
        names = draw.sample(["a", "ab", "é", 'q"\n', "", "name"], draw.randint(0, 3))
        required = [name for name in names if draw.random() < 0.5]
        properties = {name: child() for name in names}
        others = some(additionalProperties=draw.choice([False, True, child()]))
        return {"type": "object", "properties": properties, "required": required} | others

    low = draw.randint(-300, 300)
    count = draw.randint(0, 3)
    patterns = [r"^[a-c]{2}-\d+$", r"^(x|é€😀)*$", "b", r'^["\\\n]{1,3}$', r"^[^a-z]\w?$|^q"]
    scalars = [
        lambda: {"type": draw.choice(["null", "boolean", ["integer", "null"], "number"])},
        lambda: {"type": "integer"} | bounds(low, low + draw.randint(2, 2000)),
        lambda: {"type": "number"} | bounds(low / 7, low / 7 + 10 ** draw.uniform(-6, 3)),
        lambda: {"type": "string"} | some(minLength=count, maxLength=count + draw.randint(0, 6)),
        lambda: {"type": "string", "pattern": draw.choice(patterns)},
        lambda: {"enum": draw.sample([1, 12, 1.5, "a", "ab", 'é"', None, [1, {"k": []}]], 3)},
        lambda: {"const": draw.choice([False, "x", {"a": 1}])},
    ]
    composites = [
        an_object,
        an_object,
        lambda: {"type": "array", "items": child()} | some(minItems=count, maxItems=count + 1),
        lambda: {"prefixItems": [child(), child()]} | some(minItems=1, maxItems=1 + count),
        lambda: {"anyOf": [child(), child()]},
        lambda: {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    ]
    return draw.choice(composites if depth < draw.randint(0, 3) else scalars)()


def test_answers_that_finish_are_valid(each_writer):
    schemas = [random_schema(random.Random(seed)) for seed in range(300)]
    grammars = [each_writer.compiler.json_schema(schema) for schema in schemas]
    streams = [each_writer.submit(grammar, seed) for seed, grammar in enumerate(grammars)]
    texts = each_writer.finished_texts(streams)
    assert texts.count(None) < 30
    for schema, grammar, text in zip(schemas, grammars, texts, strict=True):
        if text is not None:
            assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)), (
                schema,
                text,
            )
            assert grammar.matches(text)


def test_any_object(each_writer):
    texts = each_writer.answers(each_writer.compiler.json_object(), 24)
    assert all(isinstance(json.loads(text), dict) for text in texts)
    assert len(set(texts)) > 5


class Colour(enum.StrEnum):
    red = "red"
    green = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: float = pydantic.Field(gt=0, lt=1)


class Owner(pydantic.BaseModel):
    """Has pets."""

    name: str = pydantic.Field(max_length=4, description="A short one")
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    colour: Colour = Colour.red
    place: tuple[bool, int] | None = None
    scores: dict[str, bool] = {}
    heir: "Owner | None" = None


def test_a_pydantic_model(writer):
    for text in writer.answers(writer.compiler.json_schema(Owner.model_json_schema()), 24):
        Owner.model_validate_json(text, strict=True)


@pytest.mark.parametrize(
    ("name", "kind", "example"),
    [
        ("date", datetime.date, "2000-02-29"),
        ("date-time", datetime.datetime, "2024-02-29T23:59:59.5+05:30"),
        ("time", datetime.time, "07:00:00Z"),
        ("duration", datetime.timedelta, "P1DT2H30M"),
        ("uuid", uuid.UUID, "123e4567-e89b-12d3-a456-426614174000"),
        ("ipv4", ipaddress.IPv4Address, "255.0.10.199"),
        ("ipv6", ipaddress.IPv6Address, "2001:db8::1"),
        ("email", Annotated[str, pydantic.Field(pattern=r"^[\w.+-]+@[\w.-]+$")], "a.b@example.org"),
        ("hostname", Annotated[str, pydantic.Field(pattern=r"^[\w.-]+$")], "a-1.example.org"),
    ],
)
def test_formats(writer, name, kind, example):
    grammar = writer.compiler.json_schema({"type": "string", "format": name})
    assert grammar.matches(f'"{example}"')
    assert not grammar.matches('"1900-02-29 "') and not grammar.matches('""')
    for text in writer.answers(grammar, 12):
        pydantic.TypeAdapter(kind).validate_json(text)


def test_numbers_match_exactly_their_range(writer):
    draw = random.Random(0)
    for _ in range(60):
        scale = draw.choice([1, 1, 10, 1000])
        least, most = sorted(draw.sample(range(-1200, 1200, 5), 2))
        schema = {
            "type": draw.choice(["integer", "number"]) if scale == 1 else "number",
            draw.choice(["minimum", "exclusiveMinimum"]): least / scale,
            draw.choice(["maximum", "exclusiveMaximum"]): most / scale,
        }
        grammar, oracle = (
            writer.compiler.json_schema(schema),
            jsonschema.Draft202012Validator(schema),
        )
        near = [edge + step for edge in (least, most, 0, 100) for step in range(-11, 12)]
        for value in near + draw.sample(range(-13000, 13000), 50):
            text = str(decimal.Decimal(value) / scale)
            assert grammar.matches(text) == oracle.is_valid(json.loads(text)), (schema, text)


@pytest.mark.parametrize(
    ("schema", "matched", "unmatched"),
    [
        (
            {"type": "integer", "maximum": 2**63 - 1},
            [str(2**63 - 1), "-5"],
            [str(2**63), "01", "-"],
        ),
        ({"type": "number"}, ["-0.5e+10", "3"], ["1e999", "1.", ".5"]),
        ({"maxLength": 2}, ['"é😀"', r'"\ud83d\ude00\n"'], ['"abc"', r'"\ud83d"', '"\n"', "1"]),
        ({"type": "integer", "enum": [1, "a", 2.5]}, ["1"], ['"a"', "2.5"]),
        ({"items": {"const": 1}}, ["[\n  1,\n  1\n]", "[ 1,1 ]"], ["[  1]", "[\n\n1]", "[1,]"]),
        ({"items": True}, ["[\n" + " " * 32 + "1]"], ["[\n" + " " * 33 + "1]", "[] "]),
        ({"properties": {"a": False, "b": True}}, ["{}", '{"b": 1}'], ['{"a": 1}', '{"c": 1}']),
        (
            {"properties": {"ab": {"type": "null"}}, "additionalProperties": {"type": "integer"}},
            ['{"ab": null, "a": 1, "abc": 2, "": 3}'],
            ['{"ab": 1}', r'{"a\u0062": 1}', '{"ab": null, "ab": 1}', '{"x": null}'],
        ),
        ({"$ref": "#/$defs/a%20~1b", "$defs": {"a /b": {"const": 1}}}, ["1"], ["2"]),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, ["null"], [""]),
        ({"items": {"$ref": "#"}}, ["[" * 5000 + "]" * 5000], ["[" * 5000 + "]" * 4999]),
    ],
)
def test_what_a_schema_matches(writer, schema, matched, unmatched):
    grammar = writer.compiler.json_schema(schema)
    assert [text for text in matched + unmatched if grammar.matches(text)] == matched


LONG_NAME = "the gradient of the kernel"
CHARACTER = (
    rb"(?:[ !#-\[\]-\x7f]|[\xc2-\xdf]@|\xe0[\xa0-\xbf]@|[\xe1-\xec\xee\xef]@@|\xed[\x80-\x9f]@"
    rb"|\xf0[\x90-\xbf]@@|[\xf1-\xf3]@@@|\xf4[\x80-\x8f]@@)"
).replace(b"@", rb"[\x80-\xbf]")


def can_be_completed(text, length):
    """To LONG_NAME, or to a string of up to `length` characters that has no escape."""
    whole = re.compile(b' ?"(?:%s{0,%d}|%s)"' % (CHARACTER, length, LONG_NAME.encode()))
    tails = [byte * count + b'"' for byte in (b"\x80", b"\xa0") for count in range(4)]
    tails += [b"", b'""', LONG_NAME.encode()[len(text.lstrip(b" ")) - 1 :] + b'"']
    return any(whole.fullmatch(text + tail) for tail in tails)


@pytest.mark.parametrize("length", [3, 40])
def test_the_mask_is_exactly_the_tokens_that_fit(each_writer, length):
    writer = each_writer
    schema = {"anyOf": [{"type": "string", "maxLength": length}, {"const": LONG_NAME}]}
    grammar = writer.compiler.json_schema(schema)
    no_escapes = {id: -np.inf for id, text in enumerate(writer.bytes) if b"\\" in text}
    favoured = dict.fromkeys(writer.tokenizer.encode(LONG_NAME, add_special_tokens=False), 4.0)
    for seed in range(8):
        bias = no_escapes | (favoured if seed % 2 else {})
        stream = writer.engine.submit([1], 14, grammar=grammar, seed=seed, top_k=0, logit_bias=bias)
        decoder, sample = writer.model.Decoder(writer.model), ts.models.Sampler(seed=seed, top_k=0)
        text, last = b"", 1
        for token in stream:
            logits = decoder.feed([last]).numpy().copy()
            for id, more in enumerate(writer.bytes):
                fits = more and can_be_completed(text + more, length)
                logits[id] += bias.get(id, 0) if fits else -np.inf
            last = sample(ts.tensor(logits, device="cpu"))
            assert token.id == last, text
            text += writer.bytes[last]


def test_requests_do_not_disturb_one_another(folders, device):
    """With a cache so small that they are preempted, too."""
    writer = Writer(folders["llama"], device)
    grammar = writer.compiler.json_schema({"type": "string", "minLength": 150, "maxLength": 160})
    requests = [(grammar if seed % 2 else None, seed, 70 + 10 * seed) for seed in range(4)]
    alone = [[token.id for token in writer.submit(*request)] for request in requests]
    writer.engine = ts.models.Engine(writer.model, cache_tokens=256)
    streams = [writer.submit(*request) for request in requests]
    assert [[token.id for token in stream] for stream in streams] == alone
    assert writer.engine.stats().preemptions > 0
    assert all(writer.tokenizer.decode(ids).lstrip().startswith('"') for ids in alone[1::2])


def test_an_end_token_comes_only_after_a_whole_answer(writer):
    grammar = writer.compiler.json_schema({"type": "integer", "minimum": 100})
    stream = writer.engine.submit([1], 20, grammar=grammar, logit_bias={END: 100})
    ids = [token.id for token in stream]
    assert (ids[-1], stream.finish_reason) == (END, "stop")
    assert 100 <= int(writer.tokenizer.decode(ids)) <= 999


def test_a_request_that_cannot_go_on_fails_alone(writer):
    compiler = writer.compiler
    ban = {id: -np.inf for id, text in enumerate(writer.bytes) if b"{" in text}
    banned = writer.engine.submit([1], 9, grammar=compiler.json_object(), logit_bias=ban)
    nested = {"prefixItems": [{"$ref": "#"}], "minItems": 1}
    doubling = {"anyOf": [nested, nested, {"const": "?"}]}
    deeper = {writer.bytes.index(b"["): 100}
    ambiguous = writer.engine.submit(
        [1], 99, grammar=compiler.json_schema(doubling), logit_bias=deeper
    )
    other = writer.submit(compiler.json_schema({"const": "fine"}), 0)
    with pytest.raises(ts.Error, match="no token that the grammar allows"):
        list(banned)
    with pytest.raises(ts.UnsupportedError, match="too many alternatives"):
        list(ambiguous)
    assert json.loads(writer.finished_texts([other])[0]) == "fine"
    assert writer.engine.stats().used_pages == 0


def tagged(tags):
    return {"type": "object", "properties": {"tag": {"enum": tags}}, "required": ["tag"]}


MANY_UNIONS = {
    "$defs": {"a": tagged([*map(str, range(2000))]), "b": tagged(["b"])},
    "anyOf": [{"oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}]}] * 600,
}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"multipleOf": 2}}}, "#/properties/a/multipleOf cannot be enforced"),
        ({"items": {"uniqueItems": True}}, "#/items/uniqueItems"),
        ({"not": {}}, "#/not"),
        ({"nullable": True}, "#/nullable"),
        ({"allOf": [{}, {}]}, "allOf cannot be enforced for more than one"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf cannot be enforced unless"),
        ({"oneOf": [Cat.model_json_schema()] * 2}, "oneOf cannot be enforced unless"),
        (MANY_UNIONS, "too many large schemas under oneOf"),
        ({"enum": ["a"], "minLength": 2}, "minLength cannot be enforced beside enum"),
        ({"pattern": "a", "maxLength": 2}, "maxLength cannot be enforced beside a pattern"),
        ({"pattern": "(?=a)"}, "#/pattern has a lookaround"),
        ({"pattern": r"(a)\1"}, r"#/pattern has \1"),
        ({"format": "iri"}, "format cannot be enforced for iri (supported: date, "),
        ({"$ref": "other.json#/a"}, "$ref cannot be enforced"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(writer, schema, message):
    with pytest.raises(ts.UnsupportedError, match=re.escape(message)):
        writer.compiler.json_schema(schema)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "# should be a schema"),
        ({"type": "float"}, "#/type should be the name of a JSON type"),
        ({"minItems": -1}, "#/minItems should be an integer"),
        ({"required": [1]}, "#/required/0 should be a string"),
        ({"pattern": "[a"}, "#/pattern has an early end"),
        ({"pattern": "(" * 99}, "groups over 32 deep"),
        ({"$ref": "#/$defs/absent"}, "which the schema does not have"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no value"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value"),
        ('{"items":' * 65 + "{}" + "}" * 65, "deeper than the limit of 64"),
        ({"enum": [0] * 20_001}, "limit of 20000 values"),
        ({"title": "x" * 2**18}, "limit of 262144 bytes"),
        ({"anyOf": [{"minimum": at / 7} for at in range(6000)]}, "limit of 500000 rules"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_schema_is_an_error(writer, schema, message):
    with pytest.raises(ts.ArgumentError, match=re.escape(message)):
        writer.compiler.json_schema(schema)
