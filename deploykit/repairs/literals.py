"""A value as PHP code."""

from deploykit.php.unserialize import EnumCase, Value
from deploykit.repairs.draft import CannotRepair, as_text


def literal(value: Value) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case int() | float() if repr(value)[-1].isdigit():
            return repr(value)
        case bytes() if as_text(value).isprintable():
            return "'" + as_text(value).replace("\\", "\\\\").replace("'", "\\'") + "'"
        case bytes():
            return '"' + "".join(f"\\x{byte:02x}" for byte in value) + '"'
        case EnumCase():
            return f"\\{value.enum}::{value.case}"
        case dict() if list(value) == list(range(len(value))):
            return f"[{', '.join(map(literal, value.values()))}]"
        case dict():
            return f"[{', '.join(f'{literal(k)} => {literal(v)}' for k, v in value.items())}]"
    raise CannotRepair
