/* Stands in for Python: passes a C caller's arguments to a graph, and takes its results or its error. */

word place_array(word place, word input, word root, word data, word sizes, word strides, word unit, word writeable)
    RUNTIME("arguments.place_array");
word launch(word plan, word layout, word words, word constants) RUNTIME("arguments.launch");
word allocate(word size, word prefix, word zeroed) RUNTIME("memory.allocate");
word free_buffer(word header) RUNTIME("memory.free");
word copy(word target, word source, word shape, word source_strides, word rank, word itemsize) RUNTIME("strides.copy");

/* The run-time calls these, but with no objects and no GIL they have nothing to do. They are not exported. */
#define NOTHING(name) word name(void) { return 0; }
NOTHING(PyErr_CheckSignals) NOTHING(PyErr_NoMemory) NOTHING(PyEval_SaveThread) NOTHING(PyEval_RestoreThread)
NOTHING(Py_IncRef) NOTHING(Py_DecRef) NOTHING(PyObject_Vectorcall)

struct output {
    word element, rank, itemsize; /* a number's rank is -1 */
};

struct function {
    const char *name;
    word *plan;
    const char *const *parameter_names;
    const word *const *constants; /* each laid out like an argument */
    const struct object *objects;
    const struct output *outputs;
    word output_count;
};

/* A graph is given this in place of its table of constants, which it never reads itself. */
struct call {
    const struct function *function;
    void *const *results;
    word given; /* how many of them so far */
    jitfront_status status;
    jitfront_error *error;
};

/* An array of the header is all words: its data, its shape, its strides, and its owner. */
static jitfront_owner *owner_of(void *array, word rank) { return (jitfront_owner *)((word *)array + 1 + 2 * rank); }

static void clear_results(struct call *call) {
    for (word index = 0; index < call->function->output_count; index++) {
        struct output output = call->function->outputs[index];
        void *result = call->results[index];
        if (!result) continue;
        if (output.rank >= 0 && index < call->given) jitfront_release(owner_of(result, output.rank));
        memset(result, 0, output.rank < 0 ? (size_t)output.itemsize : 8 + 16 * output.rank + sizeof(jitfront_owner));
    }
}

static struct text fail(struct call *call, jitfront_status status, const char *type) {
    call->status = status;
    call->error->type = type;
    return (struct text){call->error->message, sizeof call->error->message};
}

/* Results */

static void release_buffer(void *header) { /* results may share one, and be released by different threads */
    if (!__atomic_sub_fetch(&AT(header, AT_COUNT), 1, __ATOMIC_ACQ_REL)) free_buffer((word)header);
}

static bool give_array(word *result, struct output output, word view) {
    word header = AT(view, AT_VIEW_HEADER), rank = output.rank, *shape = result + 1, *strides = shape + rank;
    *owner_of(result, rank) = (jitfront_owner){NULL, NULL};
    memcpy(shape, (void *)(view + AT_VIEW_SIZES), 16 * rank);
    result[0] = AT(view, AT_VIEW_DATA);
    if (!(AT(view, AT_VIEW_FLAGS) & AT_WRITEABLE)) { /* such as a constant: C has no flag for that, so it gets a copy */
        word size = output.itemsize;
        for (word axis = rank; axis--; size *= shape[axis]) strides[axis] = size;
        if (!(header = allocate(size, 0, 0))) return false;
        copy(header + AT_HEADER, result[0], (word)shape, view + AT_VIEW_SIZES + 8 * rank, rank, output.itemsize);
        result[0] = header + AT_HEADER;
    } else if (AT(header, AT_ROOT_OBJECT)) { /* an argument's */
        header = 0;
    } else {
        AT(header, AT_COUNT)++;
    }
    for (word axis = 0; axis < rank; axis++) strides[axis] /= output.itemsize;
    *owner_of(result, rank) = (jitfront_owner){(void *)header, release_buffer};
    return true;
}

/* A result that has several types in Python has their common type here, which holds all but the widest integers. */
static bool give_number(void *result, struct output output, word element, word place) {
    double complex number = 0;
    if (element == output.element) return memcpy(result, (void *)place, output.itemsize);
    EACH_ELEMENT(READ)
#define WRITE(name, type) if (output.element == name) *(type *)result = (type)number;
    EACH_ELEMENT(WRITE)
    return (element != ELEMENT_i64 && element != ELEMENT_u64) || fabs(creal(number)) < 0x1p53;
}

static bool give(struct call *call, struct operands from, word node) {
    node = chosen(from, node);
    word kind = AT(node, AT_NODE_KIND);
    if (kind == AT_MAKE_CONSTANT) return true; /* None, or the class of a named tuple */
    if (kind >= AT_MAKE_TUPLE) {
        word item = first_item(node);
        for (word index = 0; index < AT(node, AT_NODE_DETAIL); index++, item = next_item(item))
            if ((kind != AT_MAKE_DICT || index % 2) && !give(call, from, item)) return false;
        return true;
    }
    struct output output = call->function->outputs[call->given];
    void *result = call->results[call->given++];
    if (!result) return true;
    if (kind == AT_MAKE_ARRAY) return give_array(result, output, place_of(from, node));
    if (give_number(result, output, element_of(node), place_of(from, node))) return true;
    struct text text = fail(call, JITFRONT_EXCEPTION, "OverflowError");
    say(&text, "%s(): an integer result is too large for the floating-point type that it shares", call->function->name);
    return false;
}

word box(word frame, word materialisation, word words) REPLACES("materialise.box");
word box(word frame, word materialisation, word words) {
    struct call *call = (struct call *)AT(frame, AT_CONSTANTS);
    return give(call, (struct operands){call->function->objects, words}, materialisation) ? (word)call : 0;
}

word box_array(word frame, word view) REPLACES("arrays.box");
word box_array(word frame, word view) {
    static const word materialisation[AT_NODE_ITEMS / 8] = {[AT_NODE_KIND / 8] = AT_MAKE_ARRAY};
    return box(frame, (word)materialisation, view);
}

word throw(word frame, word materialisation, word words) REPLACES("materialise.throw");
word throw(word frame, word materialisation, word words) {
    struct call *call = (struct call *)AT(frame, AT_CONSTANTS);
    struct operands from = {call->function->objects, words};
    const struct object *class = object_of(from, first_item(materialisation));
    struct text text = fail(call, class->status, class->text);
    say_call(&text, from, materialisation);
    return 0;
}

/* Arguments */

/* `a is b` holds for arguments that describe the same array, so these share the address that stands for their root. */
static word root_of(const void *const *arguments, word inputs, word index) {
    word input = inputs + index * AT_INPUT, other = 0;
    for (; other < index; other++)
        if (!memcmp((void *)input, (void *)(inputs + other * AT_INPUT), AT_INPUT) &&
            !memcmp(arguments[index], arguments[other], 8 + 16 * AT(input, AT_RANK)))
            break;
    return (word)arguments[other];
}

static void run(struct call *call, const void *const *arguments) {
    const struct function *function = call->function;
    word plan = (word)function->plan, inputs = plan + AT_FIRST_INPUT, parameters = AT(plan, AT_PARAMETERS);
    word words[AT_MOST_WORDS], place = (word)words, layout = AT_DENSE;
    for (word index = 0; index < AT(plan, AT_INPUTS); index++) {
        word input = inputs + index * AT_INPUT, rank = AT(input, AT_RANK), itemsize = AT(input, AT_ITEMSIZE);
        bool passed = index < parameters;
        const word *value = passed ? arguments[index] : function->constants[index - parameters];
        if (rank < 0) {
            memcpy((void *)place, value, itemsize);
        } else {
            word root = passed ? root_of(arguments, inputs, index) : (word)value, element = AT(input, AT_ELEMENT);
            word sizes = (word)(value + 1);
            word found = place_array(place, input, root, *value, sizes, sizes + 8 * rank, itemsize, passed);
            word alignment = element == ELEMENT_c64 || element == ELEMENT_c128 ? itemsize / 2 : itemsize;
            if (passed && (found == AT_REFUSED || *value & (alignment - 1))) {
                struct text text = fail(call, JITFRONT_BAD_ARGUMENT, "SignatureError");
                return say(&text, "%s(): argument %s has a negative or huge size, or its data are NULL or misaligned",
                           function->name, function->parameter_names[index]);
            }
            if (passed && found < layout) layout = found;
        }
        place += AT(input, AT_INPUT_BYTES);
    }
    if (!launch(plan, layout, (word)words, (word)call) && !call->status) {
        struct text text = fail(call, JITFRONT_OUT_OF_MEMORY, "MemoryError");
        say(&text, "%s(): out of memory", function->name);
    }
}

static jitfront_status enter(const struct function *function, const void *const *arguments, void *const *results,
                             jitfront_error *error) {
    jitfront_error unwanted;
    struct call call = {function, results, 0, JITFRONT_OK, error ? error : &unwanted};
    call.error->type = "";
    call.error->message[0] = 0;
    if (unusable) {
        struct text text = fail(&call, JITFRONT_UNSUPPORTED_CPU, "RuntimeError");
        say(&text, "%s", unusable);
    } else {
        run(&call, arguments);
    }
    if (call.status) clear_results(&call);
    return call.status;
}
