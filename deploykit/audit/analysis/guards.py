"""What a condition proves about the properties that it tests."""

from deploykit.audit.analysis.flow import FALSY, Flow, Frame, Settled, meet
from deploykit.audit.analysis.heap import Heap, Thing, Things
from deploykit.audit.analysis.trace import Need
from deploykit.audit.classes.code import Method
from deploykit.php import tree

_Test = tree.IsSet | tree.NotNull | tree.Not | tree.Both


class GuardedFlow(Flow):
    """A flow that knows which properties a condition has shown to be set."""

    def __init__(self, heap: Heap) -> None:
        super().__init__(heap)
        self._testing: list[Method] = []
        self._set_if_true: dict[tuple[Thing, str], frozenset[tuple[str, str]]] = {}

    def note_outcome(self, entry: Settled, frame: Frame) -> None:
        """What a method that has been followed has set by the time it returns something true."""
        if frame.this and frame.method:
            key = frame.this, frame.method.name.lower()
            gained = (meet(*frame.true_exits) or frozenset()) - (entry or frozenset())
            self._set_if_true[key] = gained & self._set_if_true.get(key, gained)

    def test(self, node: tree.Node, frame: Frame) -> tuple[Settled, Settled]:
        match node:
            case tree.Not(value):
                yes, no = self.test(value, frame)
                return no, yes
            case tree.Both(left, right):
                yes, no = self.test(left, frame)
                inner = frame.perhaps()
                inner.settled = yes
                both, only_left = self.test(right, inner)
                return both, meet(no, only_left)
            case tree.If(test) if _is_guard(node):
                return self.test(test, frame)
            case tree.NotNull(tree.If(tree.IsSet(value) as test, then, tree.Null())) if (
                then == value
            ):
                return self.test(test, frame)
            case tree.NotNull(value, str() as name) if "\\" in name:
                if frame.stored_code:
                    self.use("instanceof", name, "", None, frame.perhaps())
                if isinstance(value, tree.Variable):
                    return self._without_others(self.run(value, frame), name, frame), frame.settled
            case tree.Assign(tree.Variable(), value) if _is_guard(value):
                self.run(node, frame)
                return self.test(value, frame)
            case tree.Variable(name) if _is_guard(guard := frame.written.get(name, tree.NOTHING)):
                return self.test(guard, frame)
            case tree.MethodCall(arguments=(), nullsafe=False):
                if outcomes := self._test_of_method(node, frame):
                    return outcomes
        value = node.value if isinstance(node, tree.IsSet | tree.NotNull) else node
        need = Need.NOTHING if isinstance(node, tree.IsSet) else Need.INITIALIZED
        self.run(value, frame, need)
        if isinstance(value, tree.Fetch) and value.name:
            holders, only_null = self.peek(value.target, frame), value is not node
            if holders and all(self.heap.is_empty(t, value.name, only_null) for t in holders):
                return None, frame.settled  # code behind a new flag is not for old jobs
        proven = frame.perhaps()
        match node:
            case tree.MethodCall(tree.THIS, str() as name) if (
                frame.this and proven.settled is not None
            ):
                proven.settled |= self._set_if_true.get((frame.this, name.lower()), frozenset())
        while isinstance(value, tree.Fetch | tree.Index | tree.MethodCall):
            if isinstance(value, tree.Fetch) and value.name:
                for thing in self.peek(value.target, frame):
                    self.settle(thing, value.name, proven)
            value = value.target
        return proven.settled, frame.settled

    def _without_others(self, things: Things, name: str, frame: Frame) -> Settled:
        """Where a variable is known to be of a class, nothing is read of those that are not."""
        proven = frame.perhaps()
        wanted = self.heap.facts(name) if self.heap.matters(things) else None
        for owner, member in self.heap.focus.properties if wanted else ():
            thing, facts = Thing(owner, True), self.heap.facts(owner)
            is_other = facts is not None and wanted is not None and not facts.is_a(wanted.name)
            if is_other and things == {thing} and thing != frame.this:
                self.settle(thing, member, proven)
        return proven.settled

    def _test_of_method(
        self, call: tree.MethodCall, frame: Frame
    ) -> tuple[Settled, Settled] | None:
        """A method such as `hasCoupon()`, whose whole body is a test, guards as that test does."""
        things = [thing for thing in self.peek(call.target, frame) if thing.stored]
        facts = self.heap.facts(things[0].name) if len(things) == 1 else None
        method = facts.method(call.name or "") if facts else None
        if not facts or not method or method.vendor or method in self._testing:
            return None
        function = self.heap.body(facts, method)
        match function and function.body:
            case tree.Leave(tree.Group((test,)), returns=True) if isinstance(test, _Test):
                self.run(call.target, frame, Need.OBJECT)
                inner = Frame(frame.settled, frame.path, things[0], method.owner, method)
                self._testing.append(method)
                outcomes = self.test(test, inner)
                self._testing.pop()
                return outcomes
        return None


def _is_guard(node: tree.Node) -> bool:
    """`isset($this->coupon)` or `$this->coupon ?? null`, which can be asked again."""
    match node:
        case tree.IsSet(tree.Fetch()):
            return True
        case tree.If(tree.IsSet(tree.Fetch() as value), then, otherwise):
            return then == value and otherwise in FALSY
    return False
