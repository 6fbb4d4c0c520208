"""The topics whose containers each keep to a type or two, as in real programs, and the forms that they share.

A program is a loop over `i` that does a few things. No form may make a value grow faster than by a constant.
"""

from generated_objects.grammar import FUEL, Sort, Topic

_CLASSES = "Node ; Node ; Node ; Leaf ; Slotted ; Slotted ; Data ; SlottedData"
_ODD_CLASSES = "Loose ; Checked ; Equal ; Mortal ; Mortal ; Hooked"

_PARAMETERS = {
    "item": "<int> ; <int> ; <int> ; <float> ; <float> ; <number> ; <text> ; <pair> ; <node> ; <ints> ; <optional>",
    "key": "<int> ; <int> ; <int> ; <spread> ; <spread> ; <float> ; <text> ; <text> ; <pair> ; <number> ; <oddkey>",
    "class": "<usual> ; <usual> ; <usual> ; <classes> ; <classes> ; <odd> ; <anyclass>",
    "usual": _CLASSES,
    "odd": _ODD_CLASSES,
    "field": "<int> ; <int> ; <float> ; <number>",
    "pair": "<ipair> ; <ipair> ; (<float>, <int>) ; (<int>, <text>) ; (<int>, <ipair>) ; Pair(<int>, <int>)",
    "word": "<ascii> ; <ascii> ; <unicode>",
    "code": "'b' ; 'B' ; 'h' ; 'H' ; 'i' ; 'I' ; 'l' ; 'q' ; 'Q' ; 'f' ; 'd' ; 'd'",
    "unit": "s ; s ; ms ; D ; h ; ns",
    "aligned": "False ; True",
    "dictclass": "dict ; dict ; dict ; dict ; dict ; dict ; dict ; dict ; OrderedDict ; Table",
}

_SORTS = {
    "log": Sort("log", "[]"),
    "trips": Sort("n", "0 ; 2 ; 4 ; 5 ; 6 ; 7 ; 9 ; 12 ; 25 ; 45"),
    "int": Sort(
        "m j",
        "0 ; 1 ; 1 ; 2 ; 3 ; 5 ; 7 ; 8 ; (-1) ; 1000",
        "i ; i ; i ; i ; (i % 3) ; (i * 7 % 11) ; (<int> + i) ; (<int> - 1) ; (<int> % 4)",
    ),
    "index": Sort("", "0 ; 0 ; 0 ; -1 ; -1 ; 1", "0 ; -1 ; i % 2 ; i % 3 ; -(i % 2) ; i ; <int>"),
    "bound": Sort("", "None ; None ; 0 ; 1 ; 2 ; -1 ; -2 ; 9", "i ; i % 3 ; -i ; <int>"),
    "slice": Sort("", "", "<bound>:<bound> ; <bound>: ; :<bound> ; <bound>:<bound>:2 ; <bound>:<bound>:-1 ; ::<int>"),
    "spread": Sort(
        "",
        "0 ; 8 ; 16 ; 33 ; -1 ; -2 ; 2**61 - 1 ; 2**61 ; -(2**63) ; 1 << 40",
        "(i * 8) ; (i * 7919 % 101) ; (-i) ; (i << 32) ; (i * i * 1021) ; <int>",
    ),
    "float": Sort(
        "x y", "0.5 ; 1.0 ; 2.0 ; (-1.5) ; 0.0 ; (-0.0) ; 2.25 ; 1e20", "(i * 0.5) ; (<float> + <int>) ; (<float> / 4)"
    ),
    "number": Sort("u", "<int> ; <int> ; <float> ; <float> ; True", "<int> ; <float> ; (<int> if i % 2 else <float>)"),
    "optional": Sort("o", "None ; <int>", "(None if <condition> else <int>)"),
    "ipair": Sort("z", "(<int>, <int>)", "(i % 3, i // 3) ; (<int>, <int>) ; divmod(i, 2)"),
    "oddkey": Sort(
        "",
        "None ; 1 ; 1.0 ; 'a' ; b'a' ; 2**70 ; () ; Cell(<int>, 1) ; Equal(<int>) ; frozenset({<int>}) ; np.int64(1)",
        "Cell(i % 3, <int>) ; Equal(i) ; <int> ; (<int>, None)",
    ),
    "ascii": Sort("", "'' ; 'a' ; 'b' ; 'ab' ; 'abcab' ; 'a b  c ' ; 'Ab,12,' ; ' x\\ty\\n' ; '42' ; ('ab c' * 15)"),
    "unicode": Sort("", "<ascii> ; 'é' ; 'aßb ÿ' ; 'Σa€' ; 'b\\u2003İ' ; 'a😀' ; '\\ud800' ; 'a\\x00' ; ('é😀a' * 20)"),
    "text": Sort("t w", "<word>", "'abcé'[i % 4] ; str(<int>) ; <text>[:2] ; (<text>[:5] + <word>)"),
    "classes": Sort("", _CLASSES),
    "anyclass": Sort("", f"{_CLASSES} ; {_ODD_CLASSES}"),
    "node": Sort(
        "p q",
        "<class>(<field>) ; <class>(<field>) ; <class>(<field>) ; <class>(<field>, <class>(<field>))"
        " ; <class>(<field>, <class>(<field>)) ; ring(<class>(<field>), <class>(<field>), <class>(<field>))"
        " ; <class>(<field>, <node>)",
        "<class>(<field>) ; <class>(i, <node>)",
    ),
    "link": Sort("h", "None ; <node>", "<node> ; <node> ; <node>.next ; <node>.other"),
    "nodes": Sort(
        "ps qs",
        "[<node*>] ; [<node>, <node>] ; [<class>(e) for e in range(6)] ; ([<node>] * 3)"
        " ; [<class>(e % 5) for e in range(300 if <int> > 7 else 9)]"
        " ; [altered(<class>(e), e + <int>) for e in range(3)]",
    ),
    "ints": Sort("ms", "[<int*>] ; [<int>, <int>]"),
    "list": Sort(
        "xs ys",
        "[<item*>] ; [<item*>] ; [<item>, <item>, <item>] ; [<item> for _ in range(4)] ; [] ; ([<item>, <item>] * 140)",
    ),
    "grid": Sort("g", "[<list*>] ; [<list>, <list>] ; [[<item>] * 3 for _ in range(3)] ; ([<list>] * 2)"),
    "tuple": Sort("ts", "(<item*>) ; tuple(<list>)"),
    "deque": Sort("dq dr", "deque(<list>) ; deque() ; deque(<list>, maxlen=3) ; deque([<item>] * 70)"),
    "heap": Sort("hp", "[] ; [] ; [<entry>] ; [<entry*>]"),
    "binding": Sort("", "<key>: <item>"),
    "keys": Sort("ks", "[<key*>] ; [<key>, <key>, <key>]"),
    "dict": Sort(
        "d dd",
        "{} ; {<binding*>} ; {<binding*>} ; <dictclass>({<binding*>}) ; thinned({<binding*>})"
        " ; {e: <item> for e in range(80)} ; {<key>: <item>, <key>: <item>}",
    ),
    "counts": Sort("c", "Counter() ; Counter(<keys>) ; defaultdict(int) ; defaultdict(float, {<key>: 1.5})"),
    "counter": Sort("cc", "Counter() ; Counter(<keys>)"),
    "groups": Sort("gs", "defaultdict(list) ; defaultdict(list, {<key>: <list>}) ; defaultdict(lambda: [0])"),
    "set": Sort("s r", "set() ; set(<keys>) ; {<key>, <key>, <key>} ; thinned(set(<keys>)) ; set(range(0, 400, 7))"),
    "frozen": Sort("fs", "frozenset(<keys>)"),
    "bytes": Sort("bs", "b'' ; b'a' ; b'ab c,ab' ; b'\\x00\\xff\\x80a' ; bytes(range(70))"),
    "bytearray": Sort("ba", "bytearray(<bytes>) ; bytearray(4)"),
    "array": Sort("ar", "array.array(<code>) ; array.array(<code>, [1, 2, 100]) ; array.array(<code>, range(20))"),
    "view": Sort(
        "mv",
        "memoryview(<bytearray>) ; memoryview(<array>) ; memoryview(<bytes>) ; memoryview(<array>)[::-2]"
        " ; memoryview(bytearray(16)).cast(<code>)",
    ),
    "buffer": Sort("", "", "bs ; ba ; ba ; ar ; ar ; mv"),
    "wide": Sort(
        "v vv",
        "14695981039346656037 ; (2**63 - 1) ; 2**63 ; (-(2**63)) ; (2**64 - 1) ; 2**64 ; 6364136223846793005"
        " ; 1099511628211 ; 12345 ; (-987654321987) ; 3**50 ; 1",
    ),
    "modulus": Sort("mod", "(2**61 - 1) ; 1000000007 ; 2**64 ; 2**32 ; (2**64 - 59) ; (2**63 - 25) ; (-97) ; 10**18"),
    "mask": Sort("", "0xFFFFFFFFFFFFFFFF ; 0xFFFFFFFFFFFFFFFF ; 0xFFFFFFFF ; ((1 << 63) - 1) ; ((1 << 48) - 1)"),
    "shift": Sort("", "1 ; 7 ; 13 ; 32 ; 33 ; 63 ; 64 ; 70", "i ; (64 - i)"),
    "long": Sort("", "<wide>"),
    "row": Sort("", "(<float>, <int>, True, (1, 2))"),
    "records": Sort(
        "rs",
        "np.array([<row>, <row>, <row*>], np.dtype([('a', 'f8'), ('b', 'i2'), ('c', '?'), ('d', 'f4', 2)], <aligned>))",
    ),
    "dates": Sort(
        "ds", "np.array([<int>, <int>, <spread*>], 'M8[<unit>]') ; np.array([5, 'NaT', 90000], 'M8[<unit>]')"
    ),
    "date": Sort("da", "np.datetime64(<int>, '<unit>') ; np.datetime64('2020-02-29') ; np.datetime64('NaT', 's')"),
    "gap": Sort("ga", "np.timedelta64(<int>, '<unit>') ; np.timedelta64(1, 'm') ; np.timedelta64('NaT', 's')"),
    "halves": Sort("hs", "np.array([<float>, 0.1, 6e4, 1e-7, <int>], np.float16)"),
    "half": Sort("ha", "np.float16(<float>) ; np.float16(0.3)"),
    "condition": Sort("", "i % 2 ; i == 3 ; i > 1 ; i % 3 == 0", "i % 2 ; <int> < <int> ; not <condition>"),
    "any": Sort("", "i", "<int> ; <condition>"),
}

_EXIT = "if (2.5 - i) ** 0.5 == 9: return"  # the power is complex from the fourth iteration on
_STATEMENTS = (
    f"{_EXIT} ; {_EXIT} ; if i == 4: raise Refused(<any>) ; if i == 5: return <any> ; m = <int> ; m += <int> % 9"
    " ; log.append(<any>) ; log.append(<any>) ; log.append(<any>) ; if i == 2: python(<any>)"
)
_COMPOUNDS = (
    "if <condition>:\n<block>",
    "if <condition>:\n<block>",
    "if <condition>:\n<block>\nelse:\n<block>",
    f"while <condition>:\n{FUEL}<loop>",
    "try:\n<block>\nexcept (LookupError, ValueError, AttributeError, Refused):\n<block>",
    "try:\n<block>\nexcept Exception:\n    m += 1",
)
_FRAMES = (
    *["for i in range(n):\n<loop>"] * 4,
    f"for i in range(n):\n<loop>\n    {_EXIT}",
    "for i in range(n):\n    try:\n<deeper>\n    except Exception:\n        m += 1",
    "for i in range(n):\n<loop>\n<statement>",
    "<statement>\nfor i in range(n):\n<loop>",
    "<statement>\n<statement>",
)
_DETOURS = "(<> if <condition> else <>) ; (<> if <condition> else <>) ; python(<>) ; (<>, <>)[i % 2] ; count(<>)"


def _topic(statements, loops=(), parameters=None, **forms):
    """Its own statements make up about three quarters of all."""
    own = " ; ".join([statements] * -(-30 // (statements.count(" ; ") + 1)))
    common = " ; ".join([_STATEMENTS] * max(own.count(" ; ") // 30, 1))
    compounds = _COMPOUNDS + tuple(f"{loop}\n{FUEL}<loop>" for loop in loops)
    return Topic(_SORTS, f"{own} ; {common}", compounds, forms, _PARAMETERS | (parameters or {}), _DETOURS, _FRAMES)


def _over(loop, *iterables):
    """Loops that show each item."""
    return [f"for {loop} in {iterable}:\n    log.append(({loop}))" for iterable in iterables]


_NODE_STATEMENTS = (
    "p = <node> ; q = <node> ; h = <link> ; p, q = q, p ; <node>.value += <field> ; <node>.value = <field>"
    " ; <node>.next = <link> ; <node>.other = <link> ; p.next = p ; p = <class>(i, p) ; h = <class>(i, h)"
    " ; <node>.cache = <optional> ; <node>.cache = <item> ; <node>.push(<field>) ; <node>.link(<node>)"
    " ; h = insert(h, <class>(<field>)) ; insert(p, <node>) ; ps.append(<node>) ; ps[<index>] = <node>"
    " ; if ps: p = ps.pop() ; if h is not None: h = h.next ; if h: h.value += 1 ; p.next, q.next = q.next, p.next"
    " ; if p.next is not None: p.next = p.next.next ; x += <node>.total() ; m += <node>.height()"
)

TOPICS = {
    "instances": _topic(
        f"{_NODE_STATEMENTS} ; ps.sort() ; ps.sort(key=lambda e: -e.value) ; heapq.heappush(ps, <node>)"
        " ; if ps: q = heapq.heappop(ps) ; d[<key>] = <node> ; if p in ps: ps.remove(p) ; qs = <nodes>"
        " ; <node>.items = <ints> ; python_call(setattr, <node>, 'value', <field>) ; python_append(ps, <node>)",
        ["for p in <nodes>:", "for q in ps:", "for p, q in zip(ps, <nodes>):", "for x in p.walk():", "while h:"],
        {"item": "<node> ; <node> ; <int> ; <float>"},
        node="<nodes>[<index>] ; (<link> or <node>) ; (<node> + <node>) ; min(<node>, <node>) ; <node>.push(<field>)"
        " ; max(<nodes>, key=lambda e: e.value, default=<node>) ; (p.next if p.next is not None else q)",
        nodes="[e for e in ps if e.value > <int>] ; sorted(<nodes>) ; ps[<slice>] ; [<node>, <node>]",
        int="<node>.size ; <node>.height() ; len(<nodes>) ; int(<node>.value) ; ps.count(<node>)",
        float="(<node>.value * 0.5) ; (<node>.total() / 2) ; (<node>.scale * 1.0)",
        condition="<node> is <node> ; <link> is None ; <link> is <link> ; <node> == <node> ; <node> < <node>"
        " ; <node> in ps ; isinstance(<node>, <class>) ; <node>.cache is None ; type(<node>) is Node ; <link>",
        any="<node> ; <node> ; <link> ; <nodes> ; <node>.value ; <node>.cache ; <node>.cached(<field>) ; list(p.walk())"
        " ; (<node>, <link>) ; sum(e.value for e in ps) ; len({<node>, <node>}) ; {<node>: 1}.get(<node>)",
    ),
    "lifetimes": _topic(
        f"{_NODE_STATEMENTS} ; ps.clear() ; del ps[<slice>] ; d[<key>] = <node> ; d.pop(<key>, None) ; d.clear()"
        " ; h = None ; p.next = None ; ps = [] ; dq.append(<node>) ; EVENTS.append(-i) ; m += len(EVENTS)"
        " ; del <node>.cache ; <node>.extra = <node> ; vars(<node>)['value'] = <field> ; <class>.scale = <field>"
        " ; python_call(setattr, <node>, '__class__', Leaf) ; python_call(setattr, Node, 'cached', uncached)"
        " ; python_call(setattr, Leaf, 'other', NO_LINK)"
        " ; altered(<node>, <int>) ; python_call(list.clear, ps) ; ps[<slice>] = [<node>]",
        ["for p in <nodes>:", "for q in ps:", "while h:"],
        {"item": "<node>", "class": "<odd> ; <anyclass> ; <anyclass> ; <usual> ; Mortal ; Mortal"},
        node="<nodes>[<index>] ; (<link> or <node>) ; copy.copy(<node>) ; (weakref.ref(p)(), p)[0]",
        condition="<node> is <node> ; <link> is None ; hasattr(<node>, 'extra') ; weakref.ref(p)() is p",
        any="<node> ; <link> ; len(EVENTS) ; <node>.cache ; <node>.cached(1) ; <node>.scale ; list(vars(<node>))"
        " ; getattr(<node>, 'extra', None) ; <node>.other",
    ),
    "lists": _topic(
        "xs = <list> ; ys = <list> ; xs, ys = ys, xs ; <list>.append(<item>) ; xs.append(<item>) ; xs.append(<item>)"
        " ; <list>[<index>] = <item> ; xs[<index>] += <item> ; xs[0], xs[-1] = xs[-1], xs[0] ; xs += <list>[:3]"
        " ; <list>.extend(<tuple>[:3]) ; <list>.insert(<int>, <item>) ; if xs: log.append(xs.pop(<index>))"
        " ; if xs: ys.append(xs.pop(0)) ; del <list>[<index>] ; del xs[<slice>] ; xs[<slice>] = <list>[:3]"
        " ; xs[:i] = xs[:i][::-1] ; xs[:] = ys ; <list>.reverse() ; <list>.sort() ; xs.sort(reverse=True)"
        " ; xs.remove(<item>) ; if <condition>: xs.clear() ; g.append(<list>) ; g[<index>] = <list> ; ts = <tuple>"
        " ; g[<index>][<index>] = <item> ; if g: xs = g.pop() ; python_append(<list>, <item>) ; _, *xs = <list>"
        " ; python_call(list.clear, <list>) ; bisect.insort(xs, <item>) ; xs.append(<number>) ; p.items = xs",
        [
            *_over("e", "xs", "<list>", "reversed(xs)", "<tuple>", "each(xs)", "xs[<slice>]"),
            *_over("e, ee", "enumerate(xs)", "zip(xs, <list>)", "itertools.pairwise(xs)"),
            *("for xs in g:", "for ys in <grid>:", "for j in range(len(xs)):"),
        ],
        list="<list>[<slice>] ; (<list> + <list>)[:9] ; ([<item>] * (i % 4)) ; <list>.copy() ; sorted(<list>)"
        " ; [e for e in <list> if e != <item>] ; list(<tuple>) ; <grid>[<index>] ; [*xs[:3], <item>]"
        " ; list(reversed(xs)) ; [e for ee in g for e in ee][:9] ; list(each(xs))",
        grid="[e[:] for e in g] ; [list(e) for e in zip(*g)] ; g[<slice>] ; [<list>, <list>] ; sorted(g)",
        tuple="tuple(<list>) ; <tuple>[<slice>] ; (<tuple>[:5] + (<item>,)) ; tuple(e for e in xs)",
        int="len(<list>) ; <list>.count(<item>) ; len(<tuple>) ; bisect.bisect(xs, <item>)",
        condition="xs ; <item> in <list> ; <list> == <list> ; <list> < <list> ; <list> is <list> ; <tuple> == <tuple>"
        " ; any(e == <item> for e in xs) ; all(xs) ; xs in g ; <tuple> <= <tuple>",
        any="<list> ; <list> ; <grid> ; <tuple> ; <list>[<index>] ; max(<list>) ; min(xs, default=None) ; sum(<list>)"
        " ; <list>.index(<item>) ; <tuple>[<index>] ; (<list>, <list>)",
    ),
    "queues": _topic(
        "dq.append(<item>) ; dq.append(<item>) ; <deque>.appendleft(<item>) ; if dq: log.append(dq.popleft())"
        " ; if dq: dr.append(dq.pop()) ; dq.popleft() ; dq.extend(<list>) ; dq.extendleft(<list>) ; dq.rotate(<int>)"
        " ; dq[<index>] = <item> ; del dq[<index>] ; dq.remove(<item>) ; dq.reverse() ; dq.insert(<int>, <item>)"
        " ; if <condition>: dq.clear() ; dr = <deque> ; python_append(dq, <item>) ; heapq.heappush(hp, <entry>)"
        " ; heapq.heappush(hp, <entry>) ; if hp: log.append(heapq.heappop(hp)) ; heapq.heappop(hp) ; heapq.heapify(hp)"
        " ; log.append(heapq.heapreplace(hp, <entry>)) ; log.append(heapq.heappushpop(hp, <entry>))"
        " ; hp.append(<entry>)",
        [*_over("e", "dq", "reversed(dq)", "hp"), "while dq:", "while hp:"],
        {"entry": "<item> ; (<float>, <item>) ; (<int>, <spread>, <node>) ; [<int>, <item>]"},
        deque="dq.copy() ; deque(dq, <int>) ; deque(hp)",
        int="len(<deque>) ; len(hp) ; dq.count(<item>)",
        condition="dq ; hp ; <item> in dq ; <deque> == <deque> ; dq is dr",
        any="<deque> ; list(dq) ; dq[<index>] ; hp[0] ; hp ; heapq.nsmallest(2, hp) ; heapq.nlargest(<int>, hp)"
        " ; dq.maxlen ; sum(dq) ; max(dq) ; dq.index(<item>)",
    ),
    "dicts": _topic(
        "d[<key>] = <item> ; d[<key>] = <item> ; d[<key>] = <item> ; <dict>[<key>] = <item> ; d[<key>] += <item>"
        " ; del d[<key>] ; d.pop(<key>, None) ; log.append(d.setdefault(<key>, <item>)) ; d.update(<dict>)"
        " ; if d: log.append(d.popitem()) ; if d: del d[next(iter(d))] ; if <condition>: d.clear() ; dd = <dict>"
        " ; d, dd = dd, d ; d |= <dict> ; c[<key>] += 1 ; c[<key>] += 1 ; c[<key>] -= <int> ; cc.update(<keys>)"
        " ; cc.subtract(<keys>) ; del c[<key>] ; gs[<key>].append(<item>) ; gs.setdefault(<key>, []).append(<item>)"
        " ; gs[<key>] = xs ; python_call(type(d).clear, d) ; python_call(operator.setitem, d, <key>, <item>)"
        " ; d[<oddkey>] = <item> ; d[<key>] = <any> ; log.append(d) ; d.update(zip(<keys>, <list>))",
        [
            *_over("e", "d", "<dict>.values()", "list(d)", "reversed(d)", "c", "sorted(d)"),
            *_over("e, ee", "d.items()", "<dict>.items()", "c.items()", "gs.items()"),
        ],
        dict="<dict>.copy() ; dict(<dict>) ; (<dict> | <dict>) ; {**d, <key>: <item>} ; dict.fromkeys(<keys>, <item>)"
        " ; {e: ee for e, ee in d.items() if e != <key>} ; dict(zip(<keys>, <list>)) ; {e: <item> for e in <keys>}",
        keys="list(<dict>) ; list(c)",
        counter="(cc + Counter(<keys>)) ; (cc - Counter(<keys>)) ; (cc & Counter(<keys>)) ; cc.copy()",
        int="len(<dict>) ; len(c) ; int(c[<key>]) ; len(gs[<key>])",
        condition="d ; <key> in <dict> ; <key> in d ; <key> not in c ; <dict> == <dict> ; d is dd"
        " ; <item> in d.values() ; <oddkey> in d ; d.keys() == dd.keys()",
        any="<dict> ; <dict>[<key>] ; d.get(<key>) ; d.get(<key>, <item>) ; d.pop(<key>) ; list(d.items()) ; c ; gs"
        " ; <counter> ; <counter>.most_common(2) ; list(cc.elements())[:9] ; cc.total() ; sum(c.values())"
        " ; max(c, key=c.get) ; min(d) ; sorted(c.items()) ; c.get(<key>) ; d.keys() & dd.keys() ; d.values()",
    ),
    "sets": _topic(
        "s.add(<key>) ; s.add(<key>) ; s.add(<key>) ; <set>.add(<key>) ; s.discard(<key>) ; s.remove(<key>)"
        " ; if s: log.append(s.pop()) ; s.update(<keys>) ; s.update(<set>) ; s |= <set> ; s &= <set> ; s -= <set>"
        " ; s ^= <set> ; s.difference_update(<keys>) ; s.intersection_update(<keys>) ; r = <set> ; s, r = r, s"
        " ; s.symmetric_difference_update(<keys>) ; if <condition>: s.clear() ; python_call(set.add, s, <key>)"
        " ; fs = <frozen> ; d[<frozen>] = i ; s.add(<oddkey>) ; s.update(d) ; log.append(list(s))",
        _over("e", "s", "<set>", "list(s)", "<frozen>"),
        {"item": "<int>"},
        set="(<set> | <set>) ; (<set> & <set>) ; (<set> - <set>) ; (<set> ^ <set>) ; <set>.copy() ; set(<set>)"
        " ; {e for e in <set> if e != <key>} ; s.union(<keys>) ; s.intersection(<keys>) ; s.difference(<keys>)"
        " ; {*<keys>, <key>} ; set(d) ; set(fs) ; {1, 9, 17, 25, 33} ; set(<text>)",
        frozen="frozenset(<set>) ; (fs | <set>) ; (fs - <set>)",
        keys="list(<set>)",
        int="len(<set>)",
        condition="s ; <key> in <set> ; <key> not in s ; <set> == <set> ; <set> <= <set> ; <set> > <set> ; s is r"
        " ; s.isdisjoint(<set>) ; s.issubset(<keys>) ; <key> in fs ; <oddkey> in s ; <key> in {1, 2, 'a'}",
        any="<set> ; <set> ; <frozen> ; list(<set>) ; sorted(s) ; min(s) ; next(iter(s), None) ; hash(<key>)",
    ),
    "text": _topic(
        "t += <text>[:4] ; t += <word> ; t += <text>[<index>] ; t = <text> ; w = <text> ; w = t ; t, w = w, t"
        " ; t = <word> + t ; xs.append(<text>) ; xs = <list> ; c[<text>] += 1 ; d[<text>] = t ; s.add(<text>)"
        " ; p.cache = t ; if xs: xs[-1] += <word> ; log.append(t) ; python(t)",
        ["for w in t:", "for w in <text>:", "for j, w in enumerate(t):", "for w in <list>:", "for w in reversed(t):"],
        {"item": "<text>", "key": "<text>"},
        text="<text>[<slice>] ; <text>[<slice>] ; <text>[<index>] ; chr(<int> + 97) ; chr(i * 9001)"
        " ; (<word> * <index>) ; <word>.join(<list>)[:70] ; ''.join(e for e in t if e != <text>)"
        " ; <text>.upper() ; <text>.lower()"
        " ; <text>.strip() ; <text>.rstrip(<text>) ; <text>.lstrip(<word>) ; <text>.replace(<text>, <word>)[:70]"
        " ; f'{i}:{w[:9]}' ; f'{x:.2f}{m:3d}' ; ('%d-%s' % (i, w[:9])) ; max(<text>, <text>) ; <text>.zfill(i)"
        " ; <text>.partition(<word>)[<index>] ; <text>.removeprefix(<text>) ; <text>.title() ; <text>.ljust(i)"
        " ; ''.join(sorted(t)) ; ''.join(reversed(t)) ; <text>.encode().decode() ; <list>[<index>] ; bin(<int>)",
        list="<text>.split() ; <text>.split(<text>) ; <text>.split(<word>, <index>) ; list(<text>) ; sorted(xs)"
        " ; <text>.splitlines() ; t.rsplit(None, 1) ; [e[::-1] for e in xs]",
        int="len(<text>) ; ord(<text>[<index>]) ; <text>.find(<text>) ; <text>.rfind(<text>) ; <text>.count(<text>)"
        " ; t.find(<text>, <int>) ; t.count(<text>, <int>, <int>) ; t.index(<text>)",
        condition="t ; <text> == <text> ; <text> != <text> ; <text> < <text> ; <text> >= <text> ; <text> in <text>"
        " ; <text>.startswith(<text>) ; <text>.endswith((<word>, <text>)) ; <text>.isdigit() ; <text>.isalpha()"
        " ; <text>.isspace() ; <text>.isupper() ; <text>.isalnum() ; <text> in d ; <text> in xs ; w in ('a', 'é')",
        any="<text> ; <text> ; <text> ; <list> ; int(<text>) ; float(<text>) ; hash(<text>) ; <text>.encode() ; c",
    ),
    "buffers": _topic(
        "ba[<index>] = <int> ; ar[<index>] = <number> ; ar[<index>] += <int> ; mv[<index>] = <int> ; ba.append(<int>)"
        " ; ar.append(<number>) ; ba += <bytes>[:4] ; ba.extend(<ints>) ; ar.extend(<ints>) ; bs += <bytes>[:4]"
        " ; bs = <bytes> ; ba = <bytearray> ; ar = <array> ; mv = <view> ; ba[<slice>] = <bytes>[:4] ; del ba[<slice>]"
        " ; ar[<slice>] = ar[<slice>][:4] ; mv[:2] = mv[1:3] ; if ba: m += ba.pop() ; if ar: x += ar.pop(<index>)"
        " ; ba.reverse() ; ar.reverse() ; ar.insert(<int>, <int>) ; python_append(ba, 1) ; python_append(ar, 1)"
        " ; python_call(bytearray.clear, ba) ; c[<bytes>] += 1 ; x += <buffer>[<index>] ; ar[<index>] = <spread>"
        " ; <buffer>[<index>] ^= <int> ; if i == 3: mv.release()",
        [*_over("e", "<buffer>", "reversed(<buffer>)"), "for j in ba:", "for j, u in enumerate(<buffer>):"],
        {"key": "<bytes>"},
        bytes="<bytes>[<slice>] ; bytes(<buffer>)[:70] ; bytes([<int>, i]) ; <text>.encode() ; mv.tobytes()"
        " ; (<bytes> + <bytes>)[:9] ; <bytes>.upper() ; b','.join(bs.split())[:70] ; i.to_bytes(2, 'little')",
        bytearray="ba[<slice>] ; bytearray(<int>) ; bytearray(<buffer>)[:70] ; (ba + <bytes>)[:9] ; ba.copy()",
        array="ar[<slice>] ; (array.array(<code>, [<int>]) * i) ; array.array(<code>, <ints>) ; (ar + ar)[:9]",
        view="mv[<slice>] ; memoryview(<buffer>)",
        int="len(<buffer>) ; <bytes>[<index>] ; ba[<index>] ; <bytes>.find(<bytes>) ; ba.count(<int>) ; ar.itemsize",
        condition="<buffer> ; <int> in <buffer> ; <buffer> == <buffer> ; <bytes> < <bytes> ; <bytes> in ba"
        " ; ba.startswith(<bytes>)",
        any="<buffer> ; <buffer>[<index>] ; <buffer>[<slice>] ; list(<buffer>) ; sum(<buffer>) ; max(<buffer>)"
        " ; <bytes>.decode() ; ar.tolist() ; int.from_bytes(<bytes>, 'big') ; <bytes> ; np.frombuffer(bs, np.uint8)",
    ),
    "ints": _topic(
        "v = <wide> ; v = <wide> ; vv = <wide> ; v, vv = vv, <wide> ; v ^= v << <shift> & <mask> ; v ^= v >> <shift>"
        " ; v = (v * <wide> + <wide>) % <modulus> ; v = (v ^ <int>) * <wide> & <mask> ; v += <wide>"
        " ; log.append(<long>) ; v *= 1099511628211\nv &= <mask> ; xs.append(<wide>) ; p.value = <wide>"
        " ; c[<wide>] += 1 ; x += <long> / 2**64",
        ["for j in <bytes>:", "for vv in xs:"],
        {"item": "<wide>", "key": "<wide>"},
        long="(<wide> * <wide>) ; (<long> + <wide>) ; (<long> - <wide>) ; (<wide> << <shift>) ; (<long> ^ <long>)"
        " ; (<long> | <wide>) ; (-<long>) ; (~<long>) ; (<long> >> <shift>) ; (<long> * <int>) ; (<wide> ** 2)"
        " ; abs(<long>) ; (<long> // <modulus>) ; (<long> & <long>)",
        wide="(<long> & <mask>) ; (<long> & <mask>) ; (<long> % <modulus>) ; (<long> % <modulus>) ; <int>"
        " ; (<wide> >> <shift>) ; (<wide> ^ <wide>) ; pow(<wide>, <wide>, <modulus>) ; (<wide> * <wide> >> 64 & <mask>)"
        " ; ((v << 7 | v >> 57) & <mask>) ; min(<wide>, <wide>)",
        int="(<long> % 7) ; (<long> & 255) ; (<wide>).bit_length() ; (<wide>).bit_count()",
        condition="<long> < <long> ; <long> == <wide> ; <long> & 1 ; <long> ; <wide> > <float> ; <long> >= 2**63",
        any="<wide> ; <long> ; float(<long>) ; divmod(<long>, <modulus>) ; str(<wide>) ; hash(<long>) ; <long> * 0.5",
    ),
    "dtypes": _topic(
        "rs[<index>]['a'] += <number> ; rs['b'][<index>] = <int> ; rs[<index>]['c'] = <condition> ; rs[0] = rs[<index>]"
        " ; rs[<index>] = <row> ; rs['a'] *= <float> ; rs[<index>]['d'][i % 2] = <float> ; rs = <records>"
        " ; rs[0], rs[-1] = rs[-1], rs[0] ; ds[<index>] = <date> ; ds[<index>] += <gap> ; da = <date> ; ga = <gap>"
        " ; ds = <dates> ; hs[<index>] = <number> ; hs[<index>] += <half> ; hs = <halves> ; ha = <half> ; hs *= <half>",
        _over("e", "rs", "ds", "hs", "rs['b']"),
        records="rs[<slice>] ; rs.copy() ; rs[rs['b'] > <int>] ; np.zeros(3, rs.dtype)",
        dates="ds[<slice>] ; (ds + <gap>) ; ds.astype('M8[m]') ; np.sort(ds) ; np.maximum(ds, <date>)",
        date="ds[<index>] ; (<date> + <gap>) ; (<date> - <gap>) ; max(<date>, <date>) ; <dates>.max()",
        gap="(<date> - <date>) ; (<gap> + <gap>) ; (<gap> * <number>) ; abs(<gap>) ; (<gap> // 2) ; (<gap> % <gap>)",
        halves="(hs * <number>) ; (hs + <halves>) ; (hs / <half>) ; np.sqrt(abs(hs)) ; np.minimum(hs, 3) ; hs[::-1]",
        half="hs[<index>] ; (<half> * <half>) ; (<half> + <number>) ; (<half> / 3) ; (-<half>)",
        int="int(rs[<index>]['b']) ; len(<records>)",
        condition="rs[<index>]['c'] ; <date> < <date> ; <gap> == <gap> ; np.isnat(<date>) ; <half> > <number>",
        any="rs[<index>] ; <records> ; <records>['a'] ; <dates> ; <date> ; <gap> ; <gap> / <gap> ; np.diff(ds)"
        " ; ds.view('i8') ; <halves> ; <half> ; float(<half>) ; hs.astype('f4') ; ds > <date> ; rs['b'].sum()",
    ),
}
