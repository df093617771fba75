import pytest

from deploykit.audit.analysis.blade import as_method
from deploykit.audit.classes.code import Code, Question
from deploykit.php import tree


def reads(view, **others):
    """Each variable in the view, and whether it is under a condition or in a loop."""
    code = Code("candidate", {})
    for name, text in {"mail": view, **others}.items():
        code.known[Question("view", name)] = text.encode()
    nodes = tree.descendants(as_method("mail", [], code))
    inner = [(it.then, it.otherwise) for it in nodes if isinstance(it, tree.If)]
    inner += [(it.body,) for it in nodes if isinstance(it, tree.Each)]
    nested = {id(it) for parts in inner for it in tree.descendants(tree.Group(parts))}
    return {it.name: id(it) in nested for it in nodes if isinstance(it, tree.Variable)}


@pytest.mark.parametrize(
    "block",
    [
        "@if(f(')')) {{ $in }} @elseif(g()) no @else no @endif",
        "@unless (f()) {!! $in !!} @endunless",
        "@forelse(f() as $row) @continue(g()) @empty {{ $in }} @endforelse",
        "@auth yes @else {{ $in }} @endauth",
        "@can('edit') yes @elsecan('view') {{ $in }} @endcan",
        "@auth {{ $in }} @endif",
        "@if(f()) @can('edit') yes @endif {{ $in }} @endif",
        "@hasSection('foot') {{ $in }} @endif",
        "@switch(f()) @case(1) {{ $in }} @break @default no @endswitch",
        "<?php if (f()): ?> {{ $in }} <?php endif ?>",
    ],
)
def test_a_block_holds_only_what_is_inside_it(block):
    found = reads(f"{{{{ $before }}}} {block} @php echo $after; @endphp")

    assert (found["before"], found["in"], found["after"]) == (False, True, False)


def test_text_that_only_looks_like_blade_is_left_out():
    view = "@media (max-width: 1px) a@if.test @@if {{-- {{ $a }} --}} @{{ $b }} {{ $c }}"

    assert reads(view + " @verbatim {{ $d }} @endverbatim") == {"c": False}


def test_a_section_and_an_include_are_always_rendered_and_a_cycle_ends():
    view = "@section('body') @include('part') @endsection"

    assert reads(view, part="{{ $a }} @include('mail')") == {"a": False}


def test_a_view_whose_blocks_do_not_pair_up_is_not_read_in_part():
    code = Code("candidate", {})
    code.known[Question("view", "mail")] = b"@admin {{ $a }} @endif"

    assert as_method("mail", [], code) is None
