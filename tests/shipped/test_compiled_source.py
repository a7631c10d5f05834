"""What means one thing as source and another once mypyc has compiled it."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
COMPILED = re.search(r'COMPILED = """(.*?)"""', (CHECKOUT / "setup.py").read_text(), re.DOTALL)[1].split()

MODULES = {name: ast.parse((CHECKOUT / f"proxy/{name}.py").read_text()) for name in COMPILED}
TRY_BLOCKS = [
    (f"proxy/{name}.py:{node.lineno}", node)
    for name, module in MODULES.items()
    for node in ast.walk(module)
    if isinstance(node, ast.Try)
]


def within(statements):
    return [node for statement in statements for node in ast.walk(statement)]


def names(statements, use):
    return {
        node.id for node in within(statements) if isinstance(node, ast.Name) and isinstance(node.ctx, use)
    }


def test_no_compiled_coroutine_waits_while_it_handles_an_exception():
    """A compiled coroutine has no exception state of its own, so other tasks would see and replace it."""
    waits = ast.Await | ast.AsyncWith | ast.AsyncFor
    assert not [
        place
        for place, block in TRY_BLOCKS
        if any(isinstance(node, waits) for node in within([*block.handlers, *block.finalbody]))
    ]


def test_no_compiled_finally_reads_an_optional_that_its_try_assigns():
    """It is compiled for the types of a `try` that ran to its end, so an earlier None is a TypeError."""
    may_be_none = {
        node.target.id
        for node in within(MODULES.values())
        if isinstance(node, ast.AnnAssign)
        and isinstance(node.target, ast.Name)
        and "None" in ast.unparse(node.annotation)
    }
    assert not [
        (place, read)
        for place, block in TRY_BLOCKS
        if (read := names(block.body, ast.Store) & names(block.finalbody, ast.Load) & may_be_none)
    ]
