"""Every reason for a fallback, a side exit or a `CompileError`. Any layer may use it, as it imports none of them."""

from __future__ import annotations

import enum
from typing import NamedTuple

_OUTSIDE = "outside the jitted function"
_ONE_TYPE = "keep each variable to one type, dtype and number of axes"
_CONSTANT = "make it a constant, or an int argument, and not a value that is computed from data"
_SPLIT = "mark helpers with @lazy_inline, or split the function"
_CHECK = "check the arguments, and if Python takes them,"
_DIFFERENTIABLE = "write this with operations that compile, or give it a rule with autograd.Function"
_RARE = "if that is common, treat the case separately before this line"


@enum.unique
class Reason(enum.Enum):
    """A message and a hint. The name gives the code, which users rely on: `WIDE_INT` is "wide-int".

    In a message, `{}` is a field and `{call}` is what the user called. A field that is a `Diagnostic` is the cause: it
    gives the code and the hint, or if the hint has a `{}`, that part of it.
    """

    # Wrappers, which put a cause in its setting
    FULLGRAPH = "cannot compile {}", "{}; or drop fullgraph=True, and this part runs in Python"
    STANDALONE = "cannot compile {} without Python", "{}, since saved or built code has no Python"
    NO_GRADIENT = "no gradient can be compiled for {}", "{}; or give it a rule with autograd.Function"
    WHOLE_FUNCTION = "{} (the whole function runs in Python)", "{}"
    INSIDE = "{}, inside {}", "{}"

    # What only Python has. The field names a function or a value, which `specialise.naming` has found to be such.
    OUTPUT = "{}", f"return the values, and report them {_OUTSIDE}"
    FILES = "{}", f"read and write {_OUTSIDE}, and pass arrays in and out"
    CLOCK = "{}", f"read the clock {_OUTSIDE}, and pass a number in if it is needed"
    EXIT = "{}", "raise an exception, or return a status"
    TESTING = "{}", "use an `assert` statement, as in `assert np.allclose(a, b)`"
    TEXT = "{}", f"use the operators and plain methods of str, or do this {_OUTSIDE}"
    EXACT_NUMBER = "{}", "convert it with float() before the call"
    CACHED_FUNCTION = "{}", "call the undecorated function, and keep results in an array or a dict"
    VECTORIZE = "{}", "call the function in a plain loop, which compiles"
    NDITER = "{}", "loop over np.ndindex(a.shape) or a.flat"
    ERRSTATE = "{}", "test for the bad values yourself, for instance with np.isfinite, and raise"
    LABELLED_ARRAY = "{}", f"take the arrays out with .to_numpy() {_OUTSIDE}, and pass those"
    SPARSE_MATRIX = "{}", f"make a CSR, CSC or COO matrix {_OUTSIDE}, and use its arrays, or `@` with a dense one"
    NUMBA_ONLY = "a helper of Numba's with {}", "take Numba's decorator off the helper, if Python's meaning will do"
    MASKED_ARRAY = "{}", "pass the data and the mask as two arrays"
    ARRAY_SUBCLASS = "{}", "pass np.asarray() of it"
    TENSOR = "{}", "keep side effects and conversions out of functions that take tensors, or pass tensor.data"
    FLOAT_WIDTH = "{}", "use float32 or float64, for instance through .astype(np.float32)"
    DATETIME = "{}", 'take the times as integers, through .view("int64")'
    STRUCTURED_ARRAY = "{}", 'work on each field as an array of its own, as in a["x"]'
    DTYPE = "{}", "convert to bool, an integer dtype, float32, float64, complex64 or complex128"
    ARRAY_BYTES = "{}", 'pass a copy, as from a.astype(a.dtype.newbyteorder("="))'
    NUMPY_FUNCTION = "{}", f"write it with supported functions or a loop, or call it {_OUTSIDE}"
    FUNCTION = "{}", f"call it {_OUTSIDE} and pass the result in, or give it a Python version with @overload"
    CONSTRUCT = "{}", f"do this {_OUTSIDE}, and pass numbers, arrays, or tuples, lists and dicts of them"

    # Values. Down to the limits, each message completes "cannot compile".
    PYTHON_OBJECT = "a Python object", "give this value one type and rank, and make it without a call to Python"
    WIDE_INT = "{} past 64 bits", "compiled ints have 64 bits: use a float, or reduce the number first"
    SELF_OVERLAP = "a writeable array whose elements overlap", "pass a copy, or a view from np.broadcast_to"
    UNKNOWN = "{} that is not known when compiling", _CONSTANT
    NOT_CONSTANT = "{call}: {} must be known when compiling, but is {} that is computed at run time", _CONSTANT
    VARYING_TYPE = "{} whose type depends on the run", _ONE_TYPE
    CHANGING_TYPES = "{} in which types keep changing", _ONE_TYPE
    GROWING_TUPLE = "adding a tuple to a Python object", "collect the items in a list, whose length can vary"
    DICT_KEYS = "a dict whose keys {}", "give the dict the same keys in every call, or pass keys and values as arrays"
    NESTED = "{} in {}", "use only arrays and numbers, alone or in tuples, lists and dicts"
    SEEN_BY_PYTHON = "{} that Python gets to see", f"pass its parts, or make it {_OUTSIDE}"
    IDENTITY = "{}, for which compiled code keeps no objects", "compare values, with == or np.isnan"

    # Calls
    NOT_CALLABLE = "a call of {}", "check that this is a function; compiled code calls plain functions and methods"
    MISSING_ARGUMENT = "{call} without its argument {!r}", "check the call, since Python would refuse it too"
    SIGNATURE = "{call} with {}", f"{_CHECK} leave out the rarer ones"
    OPTION = "{call} with {}", f"{_CHECK} use the usual options or write it as a loop"
    ARGUMENT_TYPE = "{call} with {}", f"{_CHECK} convert them to the usual types first"
    ARGUMENT_SHAPE = "{call} with {}", f"{_CHECK} reshape them first or write it as a loop"
    IN_PLACE_OF = "{call} with {} in place of {}", f"{_CHECK} convert this one first"
    COMPLEX_TO_REAL = "a cast from complex to real", "take .real first"
    OTHER_PACKAGE = "{}(), of another package, which needs Python", f"call it {_OUTSIDE}, or give it an @overload"
    PACKAGE_CODE = "the code of {} that this line calls", f"call it {_OUTSIDE}, or give it an @overload"
    RECURSION = "the recursive call of {}()", "pass the same types at every depth, or write it as a loop"
    FRAME = "{}(), which looks at a running frame", "name the variables directly, or pass them in a dict"
    RESIZE = "{}(), which may resize an array that compiled code refers to", "make a new array, as with np.resize"

    # Other operations
    OPERATOR = "the operator `{}` on {} and {}", "check the operands, and if Python takes them, convert them first"
    OPERAND = "{call} on {}", "check the operand, and if Python takes it, convert it first"
    INDEXING = "indexing {}", "index an array, a list, a tuple or a dict"
    KEY = "{} as a key of a dict or a member of a set", "use numbers, strings or tuples of them"
    ATTRIBUTE = "the attribute {!r} of {}", f"read it {_OUTSIDE}, and pass the result in"
    MODULE_ATTRIBUTE = "the attribute {!r} of a module", "check the spelling, or import that submodule at the top"
    COMPUTED_ATTRIBUTE = "an attribute that {} computes", f"make it a property, or read it {_OUTSIDE}"
    SET_ATTRIBUTE = "setting the attribute {!r} of {}", f"return the value, and set it {_OUTSIDE}"
    SET_SHAPE = "setting the shape of an array that {}", "use reshape()"
    ITERATION = "iterating over {}", "pass a list, a tuple or an array, for instance through list()"
    CHANGED_IN_LOOP = "{} that changes while it is iterated", "loop over a copy, as from list()"
    SHARED_ITERATOR = "an iterator that is shared or handed to Python", "make a list of it, or use it where it is made"

    # Statements
    CLASS_DEFINITION = "a class definition", "move the class to the top of the module"
    MATCH = "a match statement", "use if and elif with isinstance() and len()"
    IMPORT = "the import of {}", "move the import to the top of the module"
    BARE_RAISE = "a bare raise outside `except`", "name the exception to raise"
    WITH = "`with` on {}", f"put the `with` {_OUTSIDE}"
    UNDER_HANDLER = "{} inside `try` or `with`", "move it out of that block"
    GENERATOR = "a generator with {}", "move that to the loop that uses the generator, or return a list"
    IN_CALLBACK = "{} in a generator, or in a function that is passed on", "write it as a plain loop"
    NO_SIDE_EXIT = "{call} here, where Python could not take over in case of {}", "make it a statement of a plain loop"

    # Limits
    TOO_LARGE = "{} of more than {:,} {}", _SPLIT
    TOO_DEEP = "{} nested this deeply", _SPLIT
    OVER_BUDGET = "more code than the budget allows", "its hot loops and helpers compile; fullgraph=True has no budget"
    PARTS_SUFFICE = "code around hot parts that are native already", "nothing is lost: it takes little of the time"
    UNPROFITABLE = "code that would not beat the interpreter", "see what else in it runs in Python"
    FREQUENT_EXITS = "code that kept leaving its work to Python, for {}", "{}"

    # Side exits, which complete "Python takes over in case of". They have no fields, as the IR holds only the code.
    INT_OVERFLOW = "an int that outgrows 64 bits", "use a float, or reduce the number first"
    EMPTY = "an empty array or sequence", _RARE
    SHAPES = "unusual or unequal lengths", _RARE
    OUT_OF_RANGE = "a value outside the usual range", _RARE
    NOT_FINITE = "a NaN, an infinity or a number of extreme size", _RARE
    UNSORTED = "a table that is not sorted", "sort it first"
    SIGNED_ZEROS = "both 0.0 and -0.0 among the values to sort", "add 0.0 to them first"
    RESULT_TYPE = "values that give a result of another type", "convert the operands to the type of that result first"
    LAYOUT = "an array that is read-only or has an unusual layout", "pass a copy, as from np.ascontiguousarray"
    OVERLAP = "arrays or lists that share memory", "copy one of them first"
    WARNING = "a warning, or a change in how warnings are treated", "silence it with np.errstate, or avoid those values"
    ERROR = "an error that only Python can raise or handle", "test for the case in place of catching the error"
    NEW_TYPE = "an object of a type that has not been seen here", "give it the same type in every call"
    CHANGED = "an object that other code has changed", "leave it alone during the call, or work on a copy"
    FINALISER = "dropping an object that has a finaliser", f"keep such objects {_OUTSIDE}"
    UNTRACED = "a path that no call had taken", "it is compiled once it proves hot; PSJit compiles every path at once"
    DEEP_RECURSION = "a recursion that nears the end of the stack", "write it as a loop"
    CALLEE_EXIT = "a side exit in the function that is called", "see the side exits of that function"

    # Beside tensors
    BESIDE_TENSORS = "{} beside tensors", "keep that out of functions that take tensors, or pass tensor.data"
    TENSOR_STEP = "{}", "move that out of the jitted function, or jit the loss and the update apart"
    TENSOR_GRADIENT = "a gradient of this, since {}", "{}"

    # In saved and ahead-of-time code
    NEEDS_CALL = "this line, which comes down to a call of {}(),", "change this line"
    NEEDS_PYTHON = "{}", "change this line"
    UNSAVED_RESULT = "{} as a result or in an error", "use numbers, strings, arrays, and tuples, lists or dicts of them"

    # Errors that are whole sentences
    NO_DERIVATIVE = "{} has no derivative", _DIFFERENTIABLE
    GRADIENT_IN_PYTHON = "a value that the gradient flows through goes to Python here, for {}", _DIFFERENTIABLE
    GRADIENT_RETURNS = (
        "a value that the gradient flows through has gone to Python, and may come back into the result here",
        "pass it on in a variable, or give Python stop_gradient() of it, or use an autograd.Function",
    )
    GRADIENT_SIDE_EXIT = "Python, which has no gradient, would have to take over here because of {}", _DIFFERENTIABLE
    GRADIENT_MEMORY = "the gradient flows through {}", "work on a copy that the function makes"
    GRADIENT_OVERLAP = "this writes to an array that overlaps another which the function uses", "pass a copy of one"
    STOPPED_WRITE = (
        "this writes to memory that is in use both with a derivative and, through stop_gradient, without",
        "give stop_gradient a copy",
    )
    GRADIENT_RULE = "{}", "see the manual on autograd.Function"
    NO_METHOD = (
        "{} has no {} method, which this derivative needs",
        "give it one: backward serves grad, and jvp serves jvp",
    )
    RULE_INPUT = (
        "{}.apply is given a value with a derivative that its methods do not cover",
        "pass each such array or number as an input of its own, not in a container or a closure",
    )
    RULE_RESIDUAL = (
        "a higher derivative needs that of a value which {}.forward has computed by iteration",
        "save only inputs and outputs, and compute the rest in backward",
    )
    GRADIENT_RESTART = (
        "the gradient has to start again for a result of Python of a new type, but cannot repeat this",
        "do this, or that call to Python, outside the function",
    )
    GRADIENT_ARGUMENT = (
        "argument {} has no gradient, since it holds {}",
        "pass floats, or leave the argument out of argnums",
    )
    GRADIENT_RESULT = (
        "a gradient needs a result that is {}, not {}",
        "return one float, such as a sum, or with has_aux (value, aux); vjp takes any result",
    )
    PRIMAL = "{}", "pass floats as primals, and anything else by a closure"
    TANGENT = "{}", "give jvp two tuples, and each tangent the nesting, shape and dtype of its primal"
    GRADIENT_NOT_COMPILED = "a gradient needs compiled code, and this call has none", "explain() says why"
    ARGNUMS = "argnums is {}, {}", "name each argument once, and pass those arguments by position"
    AXES = "{}", "give vmap an axis of one common size for each array to map, and None for the other arguments"
    UNMAPPED_WRITE = "this writes to an argument that vmap does not map", "write to a copy, or map the argument"
    RAGGED_BATCH = "the results that vmap stacks differ in shape", "pad them to one shape, or use a loop"
    EMPTY_BATCH = "the batch is empty, and only a call would show the shape of a result", "test for this case first"
    CONSTEXPR = "cannot call the constexpr function {}", "pass constants, shapes or dtypes, or remove @constexpr"
    RECOMPILE_LIMIT = "{} has reached its recompile_limit of {} compilations", "raise the limit, or vary the calls less"
    NO_NATIVE_CODE = "cannot compile {}, since {}", "use another process or machine; plain @jit runs it in Python"
    C_RESULT = (
        "{}() returns {}",
        "C needs the same numbers and arrays from every return, alone or in tuples, dicts or lists of a fixed length",
    )

    def __init__(self, message: str, hint: str) -> None:
        self.message, self.hint, self.code = message, hint, self.name.lower().replace("_", "-")

    def __call__(self, *fields: object, call: str | None = None) -> Diagnostic:
        return Diagnostic(self, fields, call)


BY_CODE = {reason.code: reason for reason in Reason}


class Diagnostic(NamedTuple):
    """A reason with its fields. `str` gives the message."""

    reason: Reason
    fields: tuple[object, ...]
    call: str | None

    def __str__(self) -> str:
        return self.reason.message.format(*self.fields, call=self.call or "this operation")

    @property
    def cause(self) -> Diagnostic | None:
        return next((field for field in self.fields if isinstance(field, Diagnostic)), None)

    @property
    def code(self) -> str:
        return self.cause.code if self.cause else self.reason.code

    @property
    def hint(self) -> str:
        if self.cause is None:
            return self.reason.hint
        return self.reason.hint.format(self.cause.hint) if "{}" in self.reason.hint else self.cause.hint


class Refusal(Exception):
    """The base of the exceptions by which a stage of the compiler says that it cannot do something."""

    def __init__(self, why: Diagnostic) -> None:
        self.why = why

    def __str__(self) -> str:
        return str(self.why)
