"""Makes a failing program smaller, one edit at a time, for as long as it fails in the same way."""

import ast
import builtins
import copy
import itertools

from generated_objects import prelude


def _places(tree):
    """Each list or field of the tree that holds a statement or an expression, outermost first."""
    ends = [maker.body[-1] for maker in tree.body[1:]]
    fixed = {*tree.body, *ends, *(end.value for end in ends), *(x for end in ends for x in end.value.elts)}
    for parent in ast.walk(tree):
        for field, value in ast.iter_fields(parent):
            for index, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(node, ast.stmt | ast.expr) and node not in fixed:
                    yield parent, field, index, node


def _replacements(parent, field, node):
    """Lists of nodes that might stand in a node's place."""
    if isinstance(node, ast.stmt):
        yield [] if len(getattr(parent, field)) > 1 or field == "orelse" else [ast.Pass()]
        yield from filter(None, (getattr(node, name, None) for name in ("body", "orelse")))
    elif isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and field != "func":
        if field == "elts":
            yield []
        inner = (child.value if isinstance(child, ast.Attribute) else child for child in ast.iter_child_nodes(node))
        yield from ([child] for child in inner if isinstance(child, ast.expr) and not isinstance(child, ast.Slice))


def _without_unused_variables(tree):
    function, *makers = tree.body
    read = {x.id for x in ast.walk(function) if isinstance(x, ast.Name)}
    is_used = [x.arg in read for x in function.args.args]
    for items in (function.args.args, *(maker.body[-1].value.elts for maker in makers)):
        items[:] = itertools.compress(items, is_used)
    return tree


def _is_valid(source):
    """Whether it compiles, and binds each name that it reads."""
    try:
        compile(source, "", "exec")
    except (SyntaxError, ValueError):
        return False
    for function in ast.parse(source).body:
        nodes = list(ast.walk(function))
        bound = {x.arg for x in nodes if isinstance(x, ast.arg)} | {*vars(prelude), *vars(builtins)}
        bound |= {x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
        bound |= {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
        bound |= {x.name for x in nodes if isinstance(x, ast.ExceptHandler | ast.MatchAs)}
        if any(isinstance(x, ast.Name) and x.id not in bound for x in nodes):
            return False
    return True


def _edits(source, kind, skip):
    tree = ast.parse(source)
    for number, (parent, field, index, node) in enumerate(list(_places(tree))):
        if number >= skip and isinstance(node, kind):
            for nodes in _replacements(parent, field, node):
                old = getattr(parent, field)
                setattr(parent, field, nodes[0] if index is None else [*old[:index], *nodes, *old[index + 1 :]])
                edited = copy.deepcopy(tree)
                setattr(parent, field, old)
                yield number, ast.unparse(_without_unused_variables(edited))


def reduce(source, still_fails, tries=150):
    source = ast.unparse(ast.parse(source))
    tried = {source}
    for kind in (ast.stmt, ast.stmt, ast.expr, ast.stmt):
        skip = 0
        while skip is not None:
            edits, skip = _edits(source, kind, skip), None
            for number, smaller in edits:
                if smaller not in tried and len(tried) <= tries and _is_valid(smaller):
                    tried.add(smaller)
                    if still_fails(smaller):
                        source, skip = smaller, number
                        break
    return source
