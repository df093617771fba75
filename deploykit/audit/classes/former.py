"""The `__unserialize()` that `deploykit fix` writes, which restores values from former keys.

Any other such method is code that only running could judge. This one is known word for word, so
its class is judged as if it had none, and took each former key for the present one.
"""

import re
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec.structs import replace

if TYPE_CHECKING:
    from deploykit.audit.classes.code import ClassFacts, Code

# What restores the values afterwards: SerializesModels, a parent's method, or the hook itself.
# Apps still have hooks from version 0.2.0, which do that "unchecked".
Then: TypeAlias = Literal["trait", "parent", "itself", "unchecked"]

TRAITS_METHOD = "restoreQueuedValues"
_HEAD = "public function __unserialize(array $values)\n{\n"
_MAPPING = """\
    $formerKeys = [
%s    ];

    foreach (array_intersect_key($formerKeys, $values) as $former => $key) {
        $values[$key] = $values[$former];
        unset($values[$former]);
    }

"""
# Only the class that declares a readonly property may set it, hence the second look-up.
_ASSIGNING = """\
    foreach ($values as $key => $value) {
        [$name, $owner] = array_reverse(explode("\\0", "*\\0{$key}"));
        $owner = is_a($this, $owner) ? $owner : $this;

        if (property_exists($owner, $name)) {
            $owner = (new \\ReflectionProperty($owner, $name))->class;
%s            $property->setValue($this, $value);
%s        } else {
            $this->{$name} = $value;
        }
    }

    if (method_exists($this, '__wakeup')) {
        $this->__wakeup();
    }
}"""
_OPENING = """\
            $property = new \\ReflectionProperty($owner, $name);
            PHP_VERSION_ID < 80100 && $property->setAccessible(true);
"""
# Reflection converts between scalars. This refuses what `php.types.alike` does.
_CHECK = """\
            $now = $property->getValue($this);

            if (is_scalar($value) && gettype($now) !== gettype($value)) {
                $asText = is_string($now) || is_string($value);
                $asBool = is_bool($now) || is_bool($value);

                if ($asBool || $now != $value || ($asText && "$now" !== "$value")) {
                    throw new \\TypeError("The queued value of {$name} does not fit its new type.");
                }
            }
"""
_TAILS: dict[Then, str] = {
    "trait": f"    $this->{TRAITS_METHOD}($values);\n}}",
    "parent": "    parent::__unserialize($values);\n}",
    "itself": _ASSIGNING % (_OPENING, _CHECK),
    "unchecked": _ASSIGNING % (_OPENING, ""),
}
_KEY = r"""["']([\w\\*]+)["']"""
_PAIR = re.compile(rf"{_KEY}\s*=>\s*{_KEY},?")


def hook(keys: dict[str, str], then: Then) -> str:
    pairs = "".join(f"        {_quoted(old)} => {_quoted(new)},\n" for old, new in keys.items())
    return _HEAD + (_MAPPING % pairs if keys else "") + _TAILS[then]


def read_hook(method: str) -> tuple[dict[str, str], Then] | None:
    """None unless it is what `hook` writes, in any layout."""
    keys = {_unquoted(old): _unquoted(new) for old, new in _PAIR.findall(method)}
    rest = _bare(_PAIR.sub("", method))
    heads = [_HEAD + _MAPPING % "", *([] if keys else [_HEAD])]
    for then, tail in _TAILS.items():
        if rest in (_bare(head + it) for head in heads for it in (tail, _as_it_was(tail))):
            return keys, then
    return None


def _as_it_was(tail: str) -> str:
    """Apps still have hooks from before these allowed for PHP 7.4 and 8.0."""
    reflected = "(new \\ReflectionProperty($owner, $name))"
    return tail.replace(_OPENING, "").replace("$property", reflected)


def seen_through(facts: "ClassFacts", code: "Code") -> "ClassFacts":
    method = facts.method("__unserialize")
    if method is None or method.vendor or method.file is None:
        return facts
    read = read_hook(code.text(facts, method))
    if read is None:
        return facts
    keys, then = read
    is_native = "Illuminate\\Queue\\SerializesModels" not in facts.traits
    if is_native and any("set" in it.hooks for it in facts.properties):
        return facts  # unlike PHP's own restoring, it would run the hooks
    behind = facts.method(TRAITS_METHOD) if then == "trait" else None
    converts, checks = then in ("itself", "unchecked"), then == "itself"
    if then == "parent":
        levels = [facts.name, *facts.parents]
        above = levels[levels.index(method.owner) + 1 :]
        if parent := code.find(above[0]) if above else None:
            behind = parent.method("__unserialize")
            converts, checks = parent.converts, parent.refuses_loss
            keys = parent.former_keys | {o: parent.former_keys.get(k, k) for o, k in keys.items()}
    methods = {name: it for name, it in facts.methods.items() if name != "__unserialize"}
    if behind is None and then == "trait":
        return facts
    methods |= {"__unserialize": replace(behind, name="__unserialize")} if behind else {}
    return replace(facts, methods=methods, former_keys=keys, converts=converts, refuses_loss=checks)


def _quoted(key: str) -> str:
    if "\0" not in key:
        return f"'{key}'"
    return '"' + key.replace("\\", "\\\\").replace("\0", "\\0") + '"'


def _unquoted(text: str) -> str:
    return re.sub(r"\\([\\0])", lambda found: "\0" if found[1] == "0" else "\\", text)


def _bare(code: str) -> str:
    """Less what a formatter would change."""
    return "".join(code.split()).replace("new\\", "new").replace("):void{", "){")
