"""Writes a subject as PHP."""

import re
from textwrap import indent

from tests.conformance.generator.subject import NON_READS

FORMATTER = """public static function {name}({type} $source): string
{{
    return show($source->{property});
}}"""


def declare(head, *members):
    body = "\n\n".join(indent(member, "    ") for member in members if member)
    return f"{head}\n{{\n{body}\n}}"


def method(signature, *statements):
    return declare(signature, "\n".join(statements))


def reports(subject, receiver):
    """Statements that emit every value which the job uses.

    `receiver` is "$this" inside the subject, or an expression for it elsewhere.
    """
    shown = {slot: f"show({value.php})" for slot, value in subject.literals.items()}
    for prop in subject.properties:
        if prop.read not in NON_READS:
            shown[prop.slot] = _shown(prop, receiver)
    lines = [f"emit('{slot}: '.{text});" for slot, text in sorted(shown.items())]
    return ["emit('ran');", *lines]


def _shown(prop, receiver):
    public = prop.visibility == "public"
    visible = public or (
        receiver == "$this" and (prop.home != "parent" or prop.visibility == "protected")
    )
    if prop.static or not visible or prop.read in ("getter", "helper"):
        return f"show({receiver}->get{prop.slot}())"
    if prop.read == "formatter" and public:
        return f"Formatter::line{prop.slot}({receiver})"
    return f"show({_read(prop, receiver)})"


def _read(prop, receiver):
    place = f"self::${prop.name}" if prop.static else f"{receiver}->{prop.name}"
    if prop.read == "coalesce":
        return f"{place} ?? {prop.fallback}"
    if prop.read == "isset":
        return f"isset({place}) ? {place} : {prop.fallback}"
    if prop.read == "closure":
        return f"(fn () => {place})()"
    if prop.read == "alias" and not prop.static:
        return f"($same = {receiver}) ? $same->{prop.name} : null"
    return place


def _accessors(prop, wanted):
    getter = f"public function get{prop.slot}(): mixed"
    read = f"return {_read(prop, '$this')};"
    if f"get{prop.slot}()" not in wanted:
        return []
    if prop.read != "helper":
        return [method(getter, read)]
    return [
        method(getter, f"return $this->fetch{prop.slot}();"),
        method(f"private function fetch{prop.slot}(): mixed", read),
    ]


def _declaration(prop):
    words = (
        prop.visibility,
        prop.static and "static",
        prop.readonly and "readonly",
        prop.type,
        f"${prop.name}",
        prop.default and f"= {prop.default.php}",
        prop.set_hook and not prop.static and '{ set => "[{$value}]"; }',
    )
    return " ".join(filter(None, words))


def _constructor(own, passed_up):
    # Required parameters go first, as PHP asks. Every call names its arguments.
    parameters = [f"${prop.name}" for prop in passed_up] + [
        _declaration(prop) if prop.promoted else f"${prop.name}"
        for prop in sorted(own, key=lambda prop: bool(prop.promoted and prop.default))
    ]
    body = [f"$this->{p.name} = ${p.name};" for p in own if not p.promoted and not p.static]
    if passed_up:
        arguments = ", ".join(f"{prop.name}: ${prop.name}" for prop in passed_up)
        body.insert(0, f"parent::__construct({arguments});")
    return method(f"public function __construct({', '.join(parameters)})", *body)


def construction(subject):
    arguments = ", ".join(f"{prop.name}: {prop.value.php}" for prop in subject.properties)
    return f"new {subject.name}({arguments})"


def classes(subject, kind):
    """Every class of one release, by name."""
    members, others = kind.code(subject)
    wanted = "".join([*members, *others.values()])
    at = {
        home: [prop for prop in subject.properties if prop.home == home]
        for home in ("class", "parent", "trait")
    }

    def body(home):
        declared = [_declaration(prop) for prop in at[home] if not prop.promoted]
        fields = [line if line.endswith("}") else f"{line};" for line in declared]
        return fields + [text for prop in at[home] for text in _accessors(prop, wanted)]

    readonly = "readonly " if subject.readonly else ""
    extends = kind.extends and f" extends {kind.extends}"
    found = others | _dependencies(subject, wanted)
    if at["parent"]:
        head = f"abstract {readonly}class Base{extends}"
        found["Base"] = declare(head, *body("parent"), _constructor(at["parent"], []))
        extends = " extends Base"
    traits = list(kind.traits)
    if subject.serializes_models:
        traits.append(r"\Illuminate\Queue\SerializesModels")
    if at["trait"]:
        found["Details"] = declare("trait Details", *body("trait"))
        traits.append("Details")
    implements = kind.implements and f" implements {kind.implements}"
    found[subject.name] = declare(
        f"{readonly}class {subject.name}{extends}{implements}",
        "\n".join(f"use {trait};" for trait in traits),
        *body("class"),
        _constructor(at["class"] + at["trait"], at["parent"]),
        *members,
        _failure_handler(subject, kind),
    )
    if subject.shim:
        how, old = subject.shim
        alias = f"class_alias({subject.name}::class, {old}::class);"
        subclass = f"{readonly}class {old} extends {subject.name} {{}}"
        found[old] = alias if how == "alias" else subclass
    return {_respell(subject, name): _respell(subject, text) for name, text in found.items()}


def _failure_handler(subject, kind):
    props = [prop for prop in subject.properties if prop.read == "on failure"]
    lines = [f"emit(show({_read(prop, '$this')}));" for prop in props]
    return lines and kind.has_failed and method("public function failed($error): void", *lines)


def _dependencies(subject, wanted):
    cases = "\n".join(f"case {name} = '{text}';" for name, text in subject.enum_cases.items())
    found = {
        "Status": declare("enum Status: string", cases),
        "Customer": declare(
            r"class Customer extends \Illuminate\Database\Eloquent\Model",
            "protected $table = 'customers';",
        ),
    }
    formatters = [
        FORMATTER.format(name=f"line{prop.slot}", type=subject.name, property=prop.name)
        for prop in subject.properties
        if f"line{prop.slot}(" in wanted
    ]
    return found | ({"Formatter": declare("class Formatter", *formatters)} if formatters else {})


def _respell(subject, text):
    # Longest first, so that a case is renamed before its enum is.
    for old in sorted(subject.renamed, key=len, reverse=True):
        text = re.sub(rf"\b{old}\b", subject.renamed[old], text)
    return text
