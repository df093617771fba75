"""What the everyday helpers of PHP and Laravel do, going by how a call of them is written."""

from deploykit.audit.analysis.flow import Call
from deploykit.audit.classes.code import Method
from deploykit.audit.payloads.problems import short
from deploykit.php import tree

FOR_EACH = {"each", "map", "flatMap", "mapWithKeys", "filter", "reject", "sum", "groupBy", "keyBy"}
REWRITES = {"data_set", "data_fill", "set", "settype", "array_walk", "array_walk_recursive"}
REWRITES |= {"array_shift", "array_pop", "array_splice", "data_forget", "forget", "pull"}
CHANGES_ITEMS = {"transform", "shift", "pop", "splice", "forget", "pull", "put"}
ADDS_ITEMS = {"array_push", "array_unshift", "push", "add", "prepend", "unshift"}
# What these give is empty if their list is.
OF_A_LIST = {"array_filter", "array_values", "array_keys", "array_unique", "array_chunk"}
OF_A_LIST |= {"array_reverse", "array_slice", "values", "keys", "unique", "chunk", "take", "all"}
OF_A_LIST |= {"toArray", "pluck", "where", "sort", "sortBy"} | FOR_EACH - {"sum"}
_CONTENT = ("view", "html", "text", "markdown")
DISPATCHES = {"dispatch", "dispatchSync", "dispatchAfterResponse"}


def looked_up(node: tree.Node) -> tuple[tree.Node, list[str]] | None:
    """The array and the keys of a read by a helper, such as `data_get($options, 'to.name')`."""
    values = [argument.value for argument in node.arguments] if isinstance(node, Call) else []
    match node, values:
        case (
            tree.FunctionCall("data_get")
            | tree.StaticCall("Illuminate\\Support\\Arr" | "Arr", "get"),
            [array, tree.Text(path), *_],
        ) if "*" not in path:
            return array, path.split(".")
        case tree.MethodCall(collection, "get"), [tree.Text(key), *_]:
            return collection, [key]
    return None


def writes_log(call: Call) -> bool:
    if isinstance(call, tree.StaticCall):
        return short(str(call.owner)) == "Log"
    return isinstance(call, tree.FunctionCall) and call.name in ("logger", "info", "report")


def gives_up(caught: tree.Node) -> bool:
    """A catch block that throws, returns nothing, or fails or releases the job."""
    for node in tree.descendants(caught):
        match node:
            case tree.Leave(returns=False) | tree.Leave(tree.NOTHING):
                return True
            case tree.MethodCall(tree.THIS, "fail" | "release"):
                return True
    return False


def reads_setting(node: Call) -> bool:
    match node:
        case tree.FunctionCall("config" | "env") | tree.MethodCall(name="environment"):
            return True
        case tree.StaticCall(str() as owner):
            return short(owner) in ("Config", "Feature")
    return False


def changes_its_argument(node: Call) -> bool:
    """Unlike `Cache::forget($key)`."""
    is_helper = isinstance(node, tree.StaticCall) and short(str(node.owner)) == "Arr"
    return is_helper or isinstance(node, tree.FunctionCall)


def is_query(node: tree.Node) -> bool:
    while isinstance(node, tree.MethodCall):
        node = node.target
    return isinstance(node, tree.StaticCall) and "\\Models\\" in str(node.owner)


def is_laravels(method: Method) -> bool:
    return method.file is None or "/Illuminate/" in method.file or "/illuminate/" in method.file


def adds_services(name: str) -> bool:
    """To a list of arguments, as the router does for a controller."""
    return name in ("resolveClassMethodDependencies", "resolveMethodDependencies")


def view_arguments(node: tree.Node) -> list[int]:
    """The places of those that name a view."""
    match node:
        case tree.New(str() as owner, arguments) if short(owner) == "Content":
            named = zip(arguments, ("view", "html", "text", "markdown", *"???"), strict=False)
            return [at for at, (it, name) in enumerate(named) if (it.name or name) in _CONTENT]
        case (
            tree.FunctionCall("view", (_, *_))
            | tree.MethodCall(_, "view" | "markdown" | "text" | "loadView", (_, *_))
            | tree.MethodCall(tree.FunctionCall("view"), "make", (_, *_))
            | tree.StaticCall(_, "view" | "loadView", (_, *_))
            | tree.StaticCall("View" | "Illuminate\\Support\\Facades\\View", "make", (_, *_))
            | tree.StaticCall("Mail" | "Illuminate\\Support\\Facades\\Mail", "send", (_, _, *_))
        ):
            return [0]
    return []


def view_data(node: Call) -> tree.Node:
    """The array that gives a view its variables."""
    values = [it.value for it in node.arguments]
    match node, values:
        case tree.New(), _:
            return next((it.value for it in node.arguments if it.name == "with"), tree.NOTHING)
        case tree.MethodCall(name="with"), [tree.Text(), _]:
            return tree.Group((tree.Group(tuple(values)),))
        case tree.MethodCall(name="with"), [data]:
            return data
    return values[1] if values[1:] and view_arguments(node) else tree.NOTHING
