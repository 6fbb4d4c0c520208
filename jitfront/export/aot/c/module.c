/* A Python module around the graphs. It declares the little that it uses, so building needs no Python headers. */

typedef void *object;

struct method {
    const char *name;
    object (*call)(object module, object *values, word count, object keywords);
    int flags;
    const char *doc;
};

struct definition {
    word count, type, init, index, copy;
    const char *name, *doc;
    word size;
    struct method *methods;
    word slots, traverse, clear, free;
};

extern object PyExc_ImportError;
object PyImport_ImportModule(const char *name);
object PyObject_GetAttrString(object holder, const char *name);
object PyObject_CallFunction(object function, const char *format, ...);
object PyCapsule_New(void *pointer, const char *name, void *destructor);
void *PyCapsule_GetPointer(object capsule, const char *name);
object PyModule_Create2(struct definition *definition, int version);
object PyMemoryView_FromMemory(const char *data, word size, int flags);
object PyRun_StringFlags(const char *text, int start, object globals, object locals, void *flags);
object PyDict_New(void);
object PyDict_GetItemString(object dict, const char *key);
void PyErr_SetString(object class, const char *message);
void Py_DecRef(object value);

object enter(object state, object *values, word count, object keywords) RUNTIME("arguments.enter");
word numpy_malloc(void) RUNTIME("memory.numpy_malloc");
word numpy_calloc(void) RUNTIME("memory.numpy_calloc");
word numpy_realloc(void) RUNTIME("memory.numpy_realloc");
word numpy_free(void) RUNTIME("memory.numpy_free");

#define DECLARE(name, index) void *numpy_##name RUNTIME("provided." #name);
EACH_OF_NUMPY(DECLARE)
static object dtypes[ELEMENT_c128 + 1];
object *dtypes_at RUNTIME("provided.dtypes") = dtypes;
object memory_handler RUNTIME("provided.memory_handler");

static struct {
    char name[127], version;
    void *context;
    word (*routines[4])(void);
} handler = {"jitfront", 1, NULL, {numpy_malloc, numpy_calloc, numpy_realloc, numpy_free}};

enum { NUMPY_ABI_VERSION = 0, DESCR_FROM_TYPE = 45, NUMPY_2 = 0x02000000 };
enum { PYTHON_API_VERSION = 1013, FILE_INPUT = 257, READ_ONLY = 0x100 };

struct function {
    word *plan;
    word plan_bytes;
    const char *data;
    word data_bytes;
    object state;
};

static object refuse(const char *message) {
    PyErr_SetString(PyExc_ImportError, message);
    return NULL;
}

/* The memory handler, or NULL after an error. */
static object start_numpy(void) {
    object numpy = PyImport_ImportModule("numpy._core._multiarray_umath");
    object capsule = numpy ? PyObject_GetAttrString(numpy, "_ARRAY_API") : NULL;
    void **table = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    Py_DecRef(capsule);
    Py_DecRef(numpy);
    if (!table) return NULL;
    if (((unsigned (*)(void))table[NUMPY_ABI_VERSION])() != NUMPY_2) return refuse("this module needs NumPy 2");
#define FIND(name, index) numpy_##name = table[index];
    EACH_OF_NUMPY(FIND)
    for (int number = 0; number <= ELEMENT_c128; number++)
        if (!(dtypes[number] = ((object (*)(int))table[DESCR_FROM_TYPE])(number))) return NULL;
    return memory_handler = PyCapsule_New(&handler, "mem_handler", NULL);
}

/* `script` defines `prepare(module, number, plan, data)`, which gives a function's state. */
static object create(struct definition *definition, struct function *functions, int count, const char *script) {
    if (unusable) return refuse(unusable);
    if (!memory_handler && !start_numpy()) return NULL;
    object module = PyModule_Create2(definition, PYTHON_API_VERSION), names = module ? PyDict_New() : NULL;
    object done = names ? PyRun_StringFlags(script, FILE_INPUT, names, names, NULL) : NULL;
    int ready = 0;
    for (; done && ready < count; ready++) {
        struct function *function = functions + ready;
        object plan = PyMemoryView_FromMemory((char *)function->plan, function->plan_bytes, READ_ONLY);
        object data = PyMemoryView_FromMemory(function->data, function->data_bytes, READ_ONLY);
        object state = PyObject_CallFunction(PyDict_GetItemString(names, "prepare"), "OiNN", module, ready, plan, data);
        if (!state) break;
        function->state = state;
    }
    Py_DecRef(done);
    Py_DecRef(names);
    if (ready == count) return module;
    Py_DecRef(module);
    return NULL;
}
