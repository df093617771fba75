"""Jobs made up at random, and what the sorter and the full parse each say of them."""

import ast
import base64
import hmac
import inspect
import json
import random
import re

from deploykit.audit.matching.alike import Alike, Judged
from deploykit.audit.matching.sorter import Sorter
from deploykit.audit.payloads import parsing as payloads
from deploykit.audit.payloads.envelopes import (
    OBJECT_HANDLER,
    read_decrypted,
    read_payload,
)
from deploykit.audit.payloads.shapes import Sealed

# Every key that the full parse knows, so that one which it comes to read is tried here too.
KEYS = sorted(
    {
        node.value.decode()
        for node in ast.walk(ast.parse(inspect.getsource(payloads)))
        if isinstance(node, ast.Constant) and isinstance(node.value, bytes) and node.value
    }
)
MODEL = payloads.MODEL_IDENTIFIER
NATIVE = "Laravel\\SerializableClosure\\Serializers\\Native"
SIGNED = NATIVE.replace("Native", "Signed")
WRAPPERS = [
    (MODEL, ["class", "id", "relations", "connection", "collectionClass"]),
    ("App\\SendMail", ["mailable", "shouldBeEncrypted"]),
    ("App\\Notify", ["notifiables", "notification", "channels"]),
    ("Illuminate\\Events\\CallQueuedListener", ["class", "method", "data"]),
    ("Illuminate\\Bus\\ChainedBatch", ["jobs", "options"]),
    ("Illuminate\\Foundation\\Console\\QueuedCommand", ["\0*\0data"]),
    ("Illuminate\\Support\\Collection", ["\0*\0items"]),
    (NATIVE, ["function", "use", "scope", "this"]),
    ("Illuminate\\Queue\\CallQueuedClosure", ["closure", "failureCallbacks"]),
    ("stdClass", []),
]
JOBS = [
    ("App\\Job", ["own"]),
    ("App\\Job", ["batchId", "debounceOwner"]),
    *[("App\\Job", ["chained", "connection", "chainConnection"])] * 3,
    ("App\\Job", ["middleware"]),
    ("App\\Job", ["chainCatchCallbacks"]),
]
WORDS = [
    "",
    "a",
    "b",
    "0",
    "redis",
    'say "hi"',
    "Zürich 東京",
    "x" * 30,
    "a;b/",
    "😀\n\x7f",
    "\\",
    "then",
]
TEXTS = ["class", "method", "batchId", "debounceOwner", "connection", "chainConnection"]
TRAPS = ["App\\Gone", "App\\Jobs\\A", '";s:1:"a', '";}', 'i:1;";i:2;', 'O:1:"A":0:{}', 'a";N;']
TOKENS = ["N;", "i:7;", "b:0;", "d:NAN;", "a:0:{}", 'O:1:"Z":0:{}', 'E:3:"A:B";', "r:1;", "R:2;"]


def string(text):
    return f's:{len(text.encode())}:"{text}";'


def pairs(items):
    keys = (string(key) if isinstance(key, str) else f"i:{key};" for key, _ in items)
    body = "".join(key + value for key, (_, value) in zip(keys, items, strict=True))
    return f"{len(items)}:{{{body}}}"


def instance(name, items):
    return f'O:{len(name)}:"{name}":{pairs(items)}'


def signed(native, key=b"right"):
    fields = [("serializable", string(native)), ("hash", string(digest(native.encode(), key)))]
    return instance(payloads.CLOSURE, [("serializable", instance(SIGNED, fields))])


def digest(serialized, key=b"right"):
    return base64.b64encode(hmac.digest(key, serialized, "sha256")).decode()


def verify(signatures):
    return [it.hash == digest(it.serialized).encode() for it in signatures]


class Makers:
    """Makes up kinds of value: functions that give another serialized value of the kind."""

    def __init__(self, seed):
        self.chance = random.Random(seed)

    def text(self):
        rare = self.chance.random() < 0.03
        return string(self.chance.choice(TRAPS if rare else WORDS))

    def value(self, depth):
        pick = self.chance.choice
        simple = [
            *[self.text] * 4,
            lambda: f"i:{pick([0, 1, -5, 123456])};",
            lambda: pick(["d:0.5;", "d:1.0E+25;", "d:0;", "b:0;", "b:1;"]),
            lambda: "N;",
            lambda: f'E:7:"App\\E:{pick("AB")}";',
            lambda: string(pick(["abc", "xyz", "A\\B"])),
        ]
        if not depth or self.chance.random() < 0.35:
            return pick(simple) if self.chance.random() < 0.98 else lambda: f"r:{pick([1, 3, 4])};"
        one, other = self.value(depth - 1), self.value(depth - 1)
        thing, keys = self.object(depth - 1), self.chance.sample(KEYS, 2)
        return pick(
            [
                thing,
                thing,
                lambda: pick([one, other])(),
                lambda: "a:" + pairs([(n, one()) for n in range(pick(range(4)))]),
                lambda: "a:" + pairs([(pick([0, 1, 2, "k"]), pick([one, other])()) for _ in "ab"]),
                lambda: "a:" + pairs([(f"k{pick(range(99))}", one()) for _ in range(5)]),
                lambda: "a:" + pairs([(keys[0], one()), (keys[1], other())]),
                lambda: "a:" + pairs([(n, string(thing())) for n in range(pick(range(3)))]),
                lambda: string("a:" + pairs([(0, one())])),
            ]
        )

    def object(self, depth):
        name, keys = self.chance.choice([*WRAPPERS, *JOBS])
        keys = dict.fromkeys([*keys, *self.chance.sample(KEYS, self.chance.randint(0, 3))])
        fields = [(key, self.field(key, depth), self.chance.choice([1, 1, 1, 0.7])) for key in keys]
        return lambda: instance(
            name, [(key, make()) for key, make, often in fields if self.chance.random() < often]
        )

    def closure(self, depth):
        pick, one, other = self.chance.choice, self.value(depth), self.value(depth)

        def make():
            used = [(pick("aaab"), one()), ("c", other())]
            fields = [("use", "a:" + pairs(used)), ("function", string(pick(["f()", "g()"])))]
            fields += [("scope", string(pick("SST"))), ("this", "N;"), ("self", self.text())]
            return signed(instance(NATIVE, fields), pick([b"right"] * 20 + [b"wrong"]))

        return make

    def field(self, key, depth):
        """Mostly of the type that makes the full parse look at it."""
        if key in ("mailable", "notification") and depth >= 0:
            fields = self.chance.sample(["view", "textView", "markdown", "mailer"], 2)
            return lambda: 'O:1:"M":' + pairs([(each, self.text()) for each in fields])
        if key in ("relations", "channels", "middleware", "data", "\0*\0data"):
            return lambda: (
                "a:" + pairs([(n, self.text()) for n in range(self.chance.randint(0, 2))])
            )
        if key == "closure" and depth > 0:
            return self.closure(depth - 1)
        if key.endswith("Callbacks") and depth > 0:
            callback = self.closure(depth - 1)
            return lambda: "a:" + pairs([(n, callback()) for n in range(self.chance.randint(0, 2))])
        if key == "chained" and depth > 0:
            link = self.object(depth - 1)
            return lambda: "a:" + pairs([(0, string(link()))])
        return self.text if key in TEXTS else self.value(depth)

    def damage(self, text):
        pick = self.chance.choice
        found = pick(list(re.finditer(pick([r"\d+", r"i:\d+;|N;|.", r"."]), text)) or [None])
        if found is None:
            return text
        new = pick([*TOKENS, *"0123", "", '"', "01"])
        if found[0].isdigit() and self.chance.random() < 0.7:
            new = str(abs(int(found[0]) + pick([-1, 1, 10])))
        return text[: found.start()] + new + text[found.end() :]

    def jobs(self, count):
        command, entry = self.object(2), self.value(1)
        encrypted, context = (self.chance.random() < 0.2 for _ in "ab")
        for _ in range(count):
            texts = [string(command()) if encrypted else command(), entry()]
            if self.chance.random() < 0.2:
                at = self.chance.random() < 0.2
                texts[at] = self.damage(texts[at])
            job = {
                "uuid": str(self.chance.random()),
                "job": OBJECT_HANDLER,
                "timeout": 9 if self.chance.random() < 0.01 else None,
                "data": {"commandName": "App\\Job", "command": "sealed" * encrypted + texts[0]},
            }
            if context:
                job["illuminate:log:context"] = {"data": {"trace": texts[1]}, "hidden": []}
            yield self.spelled(job)

    def spelled(self, job):
        """As Laravel writes it, or Horizon, or another language."""
        pick = self.chance.choice
        text = json.dumps(job, ensure_ascii=pick([0, 1]), separators=pick([",:", None]))
        return (text.replace("/", "\\/") if pick([0, 1]) else text).encode()


def decrypt(commands):
    return [each[6:].encode() if each.startswith("sealed") else None for each in commands]


def in_full(raw):
    """In place of problems, all that the full parse hands to the rules."""
    payload = read_payload(raw)
    if payload.encrypted is not None:
        read_decrypted(payload, decrypt([payload.encrypted])[0], frozenset())
    if not all(verify(payload.signatures)):
        payload.parts.add(Sealed("signed", payload.name, frozenset()))
    found = [payload.parts, payload.batch, payload.timeout]
    return Judged(found, payload.is_all_shape, payload.signatures)


def sort(pages, on_sound=lambda *_: None, judge=in_full):
    """What is said of each job, and how many were parsed."""
    parsed, said, sorter = [], [], Sorter(decrypt)
    alike = Alike(lambda raws: parsed.extend(raws) or list(map(judge, raws)), verify, on_sound)
    for page in pages:
        said += alike.problems(page, sorter.sort(page)).values()
    return said, len(parsed)


def repeats_a_key(raw):
    """PHP never writes that. Such a job may get the verdict of one with both items."""
    payload = read_payload(raw)
    if payload.encrypted is not None:
        read_decrypted(payload, decrypt([payload.encrypted])[0], frozenset())
    return bool(payload._repeated)


def assert_as_in_full(jobs, said):
    for job, problems in zip(jobs, said, strict=True):
        assert problems == in_full(job).problems or repeats_a_key(job), job
