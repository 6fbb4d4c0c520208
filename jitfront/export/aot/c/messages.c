/* Reads the materialisations that the JIT gives to Python, and writes an error's message from one. */

#include <complex.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum meaning { NONE, STRING, ERROR, JOIN, FORMAT, STR, REPR };

struct object {
    enum meaning meaning;
    const char *text;
    jitfront_status status;
};

/* What a materialisation's nodes refer to. */
struct operands {
    const struct object *objects;
    word words;
};

static word first_item(word node) { return node + AT_NODE_ITEMS; }
static word next_item(word node) { return node + AT(node, AT_NODE_BYTES); }
static word place_of(struct operands from, word node) { return from.words + AT(node, AT_NODE_PLACE); }

/* The node that is really built: past choices, and past the marks of what is mentioned twice. */
static word chosen(struct operands from, word node) {
    word kind = AT(node, AT_NODE_KIND);
    if (kind != AT_MAKE_CHOICE && kind != AT_MAKE_SHARED) return node;
    word item = first_item(node);
    for (word skip = kind == AT_MAKE_CHOICE ? AT(place_of(from, node), 0) : 0; skip; skip--) item = next_item(item);
    return chosen(from, item);
}

static const struct object *object_of(struct operands from, word node) {
    return AT(node, AT_NODE_KIND) == AT_MAKE_CONSTANT ? from.objects + AT(node, AT_NODE_DETAIL) : NULL;
}

/* NumPy's number for the type of a node that is a number, else -1. */
static word element_of(word node) {
    switch (AT(node, AT_NODE_KIND)) {
    case AT_MAKE_SCALAR: return AT(node, AT_NODE_DETAIL);
    case AT_MAKE_BOOL: return ELEMENT_bool;
    case AT_MAKE_INT: return ELEMENT_i64;
    case AT_MAKE_FLOAT: return ELEMENT_f64;
    case AT_MAKE_COMPLEX: return ELEMENT_c128;
    }
    return -1;
}

#define EACH_ELEMENT(DO) \
    DO(ELEMENT_bool, bool) DO(ELEMENT_i8, int8_t) DO(ELEMENT_i16, int16_t) DO(ELEMENT_i32, int32_t) \
    DO(ELEMENT_i64, int64_t) DO(ELEMENT_u8, uint8_t) DO(ELEMENT_u16, uint16_t) DO(ELEMENT_u32, uint32_t) \
    DO(ELEMENT_u64, uint64_t) DO(ELEMENT_f32, float) DO(ELEMENT_f64, double) DO(ELEMENT_c64, float complex) \
    DO(ELEMENT_c128, double complex)

/* Messages */

struct text {
    char *next;
    size_t room;
};

__attribute__((format(printf, 2, 3))) static void say(struct text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t size = (size_t)vsnprintf(text->next, text->room, format, values);
    va_end(values);
    if (size >= text->room) { /* full: drop a character that may have been cut in two */
        for (size = text->room - 1; size && (text->next[size - 1] & 0xc0) == 0x80;) size--;
        if (size && text->next[size - 1] & 0x80) size--;
        text->next[size] = 0;
        text->room = size + 1;
    }
    text->next += size;
    text->room -= size;
}

/* Like Python's repr: the fewest digits that give the number back. */
static void say_real(struct text *text, double number, bool single) {
    char digits[40];
    int places = 0;
    if (!isfinite(number)) return say(text, "%s", isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
    for (; places < 17; places++) {
        snprintf(digits, sizeof digits, "%.*e", places, number);
        if ((single ? strtof(digits, NULL) : strtod(digits, NULL)) == number) break;
    }
    int exponent = atoi(strchr(digits, 'e') + 1);
    if (exponent < -4 || exponent >= 16) return say(text, "%s", digits);
    say(text, "%.*f", places > exponent ? places - exponent : 1, strtod(digits, NULL));
}

static void say_number(struct text *text, word element, word place, const char *spec) {
    double complex number = 0;
    int precision, length = 0;
    char style[2];
#define READ(name, type) if (element == name) number = *(type *)place;
    EACH_ELEMENT(READ)
    bool single = element == ELEMENT_f32 || element == ELEMENT_c64;
    if (element == ELEMENT_c64 || element == ELEMENT_c128) {
        say(text, "(%g%+gj)", creal(number), cimag(number));
    } else if (sscanf(spec, ".%2d%1[efg]%n", &precision, style, &length) == 2 && !spec[length]) {
        say(text, *style == 'e' ? "%.*e" : *style == 'f' ? "%.*f" : "%.*g", precision, creal(number));
    } else if (single || element == ELEMENT_f64) {
        say_real(text, creal(number), single);
    } else if (element == ELEMENT_bool) {
        say(text, "%s", number ? "True" : "False");
    } else if (element == ELEMENT_u64) {
        say(text, "%llu", (unsigned long long)AT(place, 0));
    } else {
        say(text, "%lld", element == ELEMENT_i64 ? (long long)AT(place, 0) : (long long)creal(number));
    }
}

static void say_node(struct text *text, struct operands from, word node, bool quoted, const char *spec);

static void say_items(struct text *text, struct operands from, word item, word count, const char *brackets) {
    say(text, "%c", brackets[0]);
    for (word index = 0; index < count; index++, item = next_item(item)) {
        if (index) say(text, "%s", brackets[0] == '{' && index % 2 ? ": " : ", ");
        say_node(text, from, item, true, "");
    }
    say(text, "%s%c", count == 1 && brackets[0] == '(' ? "," : "", brackets[1]);
}

static void say_call(struct text *text, struct operands from, word node) {
    word count = AT(node, AT_NODE_DETAIL) - 1, item = next_item(first_item(node));
    enum meaning meaning = object_of(from, first_item(node))->meaning;
    const struct object *spec = meaning == FORMAT && count == 2 ? object_of(from, next_item(item)) : NULL;
    if (meaning == ERROR && count > 1) return say_items(text, from, item, count, "()");
    for (word index = 0; index < (meaning == FORMAT ? 1 : count); index++, item = next_item(item))
        say_node(text, from, item, meaning == REPR, spec ? spec->text : "");
}

static void say_node(struct text *text, struct operands from, word node, bool quoted, const char *spec) {
    node = chosen(from, node);
    word kind = AT(node, AT_NODE_KIND), count = AT(node, AT_NODE_DETAIL);
    const struct object *object = object_of(from, node);
    if (object) say(text, quoted && object->meaning == STRING ? "'%s'" : "%s", object->text);
    else if (element_of(node) >= 0) say_number(text, element_of(node), place_of(from, node), spec);
    else if (kind == AT_MAKE_CALL) say_call(text, from, node);
    else if (kind == AT_MAKE_TUPLE) say_items(text, from, first_item(node), count, "()");
    else if (kind == AT_MAKE_LIST) say_items(text, from, first_item(node), count, "[]");
    else if (kind == AT_MAKE_DICT) say_items(text, from, first_item(node), count, "{}");
    else say(text, "[...]");
}
