"""The topic in which a sort holds values of many types, among closures, generators and calls that only Python makes."""

from generated_objects.grammar import FUEL, Sort, Topic

_SORTS = {
    "log": Sort("log", "[]"),
    "int": Sort(
        "m n",
        "0 ; 1 ; 2 ; 3 ; -1",
        "(<int> + <int>) ; (<int> % 3) ; len(<sized>) ; <node>.size ; int(<number>) ; <list>.count(<number>) ; k",
    ),
    "number": Sort(
        "y x",
        "1 ; 0.5 ; 2.0 ; -1.5 ; True",
        "(<number> + <number>) ; (<number> * 2) ; (1 / <number>) ; <list>[<int>] ; <dict>[<key>] ; <node>.value"
        " ; <dict>.get(<key>, <number>) ; sum(<iterable>) ; max(<iterable>, default=<number>) ; <node>.total()"
        " ; <function>(<number>) ; next(iter(<iterable>), <number>) ; (<optional> or <number>) ; <list>.pop()"
        " ; <node>.cached(<number>) ; <dict>.setdefault(<key>, <number>) ; <dict>.pop(<key>, <number>) ; <node>.scale"
        " ; python_call(<function>, <number>) ; min(<iterable>, key=<function>) ; <pair>[<int> % 2] ; <array>.sum()"
        " ; <sequence>[<int>] ; <record>.value ; double(*<pair>) ; double(<number>, **{'by': <int>}) ; a[0] ; p.value"
        " ; COUNT",
    ),
    "key": Sort("", "0 ; 1 ; 2", "<int> ; <int> ; <number> ; <optional> ; 'a' ; (<int>, 1)"),
    "optional": Sort(
        "w o",
        "None ; 1 ; 2.5",
        "<number> ; <dict>.get(<key>) ; <record>.cache ; next(iter(<iterable>), None) ; getattr(<any>, 'value', None)"
        " ; p.cache",
    ),
    "array": Sort(
        "a b",
        "np.array([-1.0, 1.0, 4.0]) ; np.array([2.0, -3.0, 4.0]) ; np.array([2.0, 1.0, 4.0])",
        "<array>[::-1] ; (<array> * <number>) ; np.array(<list>) ; np.zeros(<int> % 3) ; np.asarray(<sequence>)"
        " ; np.arange(3) ; np.unwrap(<array>) ; a[1:]",
    ),
    "list": Sort(
        "xs ys",
        "[] ; [1, 2] ; [<number*>]",
        "[<number>, <number>] ; list(<iterable>) ; [i + <number> for i in <iterable>] ; <list>[<int>:]"
        " ; [i for i in <iterable> if i > <number>] ; (<list> + <list>)[:5] ; ([<number>] * (<int> % 3))"
        " ; <node>.items ; sorted(<iterable>) ; <list>.copy() ; [*<iterable>, <number>]"
        " ; sorted(<iterable>, key=<function>) ; [<list>, <list>][<int> % 2] ; <array>.tolist()"
        " ; heapq.nsmallest(2, <iterable>) ; p.items",
    ),
    "pair": Sort(
        "",
        "(1, 2) ; (<int>, <number>) ; Pair(<int>, <number>)",
        "(<number>, <number>) ; Pair(<number>, <int>) ; divmod(<number>, 2)",
    ),
    "dict": Sort(
        "d e t",
        "{} ; {0: <number>, 1: 2} ; {1: 1, 2: <number>, 0: 2.5}",
        "{<key>: <number>} ; dict(<dict>) ; {i: <number> for i in <iterable>} ; {**<dict>, 1: <number>}"
        " ; dict(enumerate(<iterable>)) ; dict(zip(<iterable>, <iterable>)) ; collections.defaultdict(int)"
        " ; collections.Counter(<iterable>) ; <dict>.copy() ; (<dict> | <dict>)",
    ),
    "set": Sort(
        "s r",
        "set() ; {0} ; {1, <int>}",
        "set(<iterable>) ; (<set> | <set>) ; (<set> - <set>) ; {i % 3 for i in <iterable>} ; <set>.copy()",
    ),
    "sequence": Sort(
        "", "<list> ; <array> ; (1, <number>) ; () ; range(<int>)", "<list> ; <pair> ; <array> ; tuple(<iterable>)"
    ),
    "sized": Sort(
        "",
        "<list> ; <dict> ; <set> ; <dict>.values()",
        "<sequence> ; <dict> ; <set> ; <dict>.keys() ; <dict>.values() ; collections.deque(<iterable>)",
    ),
    "iterable": Sort(
        "z",
        "<sized> ; range(<int>)",
        "<sized> ; <sized> ; <sized> ; <sized> ; iter(<iterable>) ; reversed(<sequence>) ; evens(<iterable>)"
        " ; (i * 2 for i in <iterable>) ; map(<function>, <iterable>) ; <node>.walk() ; filter(None, <iterable>)"
        " ; itertools.chain(<iterable>, <iterable>) ; (j for i, j in <pairs>) ; <optional>",
    ),
    "pairs": Sort(
        "",
        "<dict>.items() ; enumerate(<list>)",
        "<dict>.items() ; zip(<iterable>, <iterable>) ; enumerate(<iterable>) ; [<pair>, <pair>] ; list(<pairs>)"
        " ; itertools.product(<sequence>, (0, 1))",
    ),
    "node": Sort(
        "p q",
        "Node(<number>) ; Node(<number>, Node(3)) ; Node(1, Leaf(4.0)).push(<number>)",
        "Node(<number>, <link>) ; Leaf(<number>) ; (<link> or <node>) ; <node>.push(<number>) ; <link>"
        " ; [<node>, <node>][<int> % 2] ; max([<node>, <node>], key=lambda node: node.value)",
    ),
    "link": Sort("", "None ; <node>.next", "<node> ; <node>.next ; chain_of(<int> % 3)"),
    "record": Sort("", "<node> ; <node> ; Point(<number>)", "<node> ; Point(<number>, <optional>)"),
    "function": Sort(
        "g",
        "double ; abs ; float ; (lambda i: -i)",
        "adder(<number>) ; <node>.cached ; functools.partial(double, by=<number>) ; (lambda i, j=<number>: i * j)"
        " ; count ; python ; <list>.count ; <list>.index ; (lambda i: i + y)",
    ),
    "any": Sort(
        "u v",
        "None ; 'a' ; '' ; <int> ; <number> ; <list> ; <node>",
        "<number> ; <optional> ; <list> ; <dict> ; <set> ; <sized> ; <link> ; <record> ; <array> ; <pair>"
        " ; <condition> ; (<any>, <any>) ; [<any>] ; {'a': <any>} ; <dict>.items() ; type(<any>) ; f'{y}'"
        " ; <any>[0]",
    ),
    "condition": Sort(
        "",
        "n > 1 ; x > 0 ; a[0] > 0 ; a[1] > 0 ; k % 2 ; o is None ; w is None",
        "<number> < <number> ; <optional> is None ; <link> is not None ; <sized> ; not <any> ; <key> in <dict>"
        " ; <number> in <iterable> ; <key> in <set> ; <node> is <node> ; <list> is <list> ; <dict> is <dict>"
        " ; <array> is a ; u is v ; isinstance(<any>, (int, list)) ; <list> == <list> ; <optional> == <number>"
        " ; (<condition> and <condition>) ; any(i > <number> for i in <iterable>) ; <node> in [<node>, None]"
        " ; isinstance(<node>, Leaf) ; hasattr(<any>, 'items') ; <function> is g ; <any> == <any>",
    ),
}

_DETOURS = (
    "(<> if <condition> else <>) ; (<> if a[0] > 0 else <>) ; (<> if x > 0 else <>) ; (<> if a[1] > 0 else <>)"
    " ; python(<>) ; descend(n % 3, <>, log) ; (<>, <>)[k % 2] ; count(<>)"
)

_SIMPLE = (
    "m = <int> ; y = <number> ; b = <array> ; ys = <list> ; t = <dict> ; r = <set> ; q = <node> ; w = <optional>"
    " ; z = <iterable> ; g = <function> ; u = <any> ; v = <any> ; y += <number>"
    " ; log.append(<any>) ; log.append(<number>) ; <list>.append(<number>) ; <list>.extend(<pair>) ; ys += <pair>"
    " ; <list>[<int>] = <number> ; <list>.insert(<int>, <number>) ; <list>.sort() ; del <list>[<int>]"
    " ; <list>.remove(<number>) ; <list>[1:] = <sized> ; <list>.clear() ; <dict>[<key>] = <number> ; del <dict>[<key>]"
    " ; <dict>[<key>] += 1 ; <dict>.update(<dict>) ; <set>.add(<key>) ; <set>.discard(<key>) ; r |= <set>"
    " ; <record>.cache = <optional> ; <record>.value += <number> ; <node>.next = Node(<number>) ; <node>.next = None"
    " ; <node>.items = <list> ; <node>.push(<number>) ; <array>[0] = <int> ; m, y = <pair> ; y, *ys = <iterable>"
    " ; y, w = <iterable> ; u, v = v, u ; python_append(<list>, <number>) ; heapq.heappush(<list>, <number>)"
    " ; assert <condition> ; if <condition>: return <any> ; if <condition>: raise KeyError(<number>) ; <list>.reverse()"
)
_COMPOUND = [
    "if <condition>:\n<block>",
    "if <condition>:\n<block>\nelse:\n<block>",
    "if w is not None:\n<block>",
    f"for y in <iterable>:\n{FUEL}<loop>",
    f"for y in <iterable>:\n{FUEL}<loop>\nelse:\n<block>",
    f"for m in range(<int>):\n{FUEL}<loop>",
    f"for w, y in <pairs>:\n{FUEL}<loop>",
    f"for q in [<node>, <node>]:\n{FUEL}<loop>",
    f"while <condition>:\n{FUEL}<loop>",
    "try:\n<block>\nexcept (LookupError, TypeError):\n<block>",
    "try:\n<block>\nexcept Exception as error:\n    u = type(error)\nelse:\n<block>",
    "try:\n<block>\nfinally:\n    log.append(<any>)",
    "with Guard(log):\n<block>",
    "match <any>:\n  case [u, *_] | Node(cache=u) | {0: u}:\n<block>\n  case Pair(_, u) if <condition>:\n<block>",
]

MIXED = Topic(_SORTS, _SIMPLE, (*_COMPOUND,), detours=_DETOURS)
