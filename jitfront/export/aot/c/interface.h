/*
 * Calling. Each function takes its arguments, then a pointer for each result, then a pointer for the error. Any of
 * these pointers may be NULL if you do not want what it would receive. Any number of threads may call at once.
 *
 * Arrays. Element [i][j] is data[i * strides[0] + j * strides[1]]: strides count elements, and may be negative or 0.
 * jitfront_f64_2d_of(data, rows, columns) and its like describe an array in C order. An argument is only borrowed for
 * the call. It is written only where the Python function writes it, and writes that came before an error remain.
 *
 * Ownership. Call jitfront_release(&result.owner) when you are done with an array result, from any thread. A result
 * that is a view of an argument points into your own memory, and releasing it does nothing. A call overwrites its
 * results without releasing them. After an error they are all zero, with nothing to release.
 */

#ifndef JITFRONT_INTERFACE_1
#define JITFRONT_INTERFACE_1

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum jitfront_status {
    JITFRONT_OK = 0,
    JITFRONT_BAD_ARGUMENT = 1,   /* it does not fit the signature; nothing has run */
    JITFRONT_EXCEPTION = 2,      /* the function raised what the error's type says */
    JITFRONT_OUT_OF_MEMORY = 3,
    JITFRONT_NEEDS_PYTHON = 4,   /* it met rare values that only Python can handle */
    JITFRONT_UNSUPPORTED_CPU = 5 /* the library was built for a newer CPU; nothing has run */
} jitfront_status;

typedef struct jitfront_error {
    const char *type;  /* the exception's class, such as "IndexError"; "" after success */
    char message[256]; /* UTF-8, cut to fit */
} jitfront_error;

typedef struct jitfront_owner {
    void *buffer; /* NULL if the memory is not the library's */
    void (*release)(void *buffer);
} jitfront_owner;

/* Releasing the same owner again does nothing, but release only one of its copies. */
static inline void jitfront_release(jitfront_owner *owner) {
    if (owner->buffer) owner->release(owner->buffer);
    owner->buffer = NULL;
}

typedef struct jitfront_c64 { float real, imag; } jitfront_c64;
typedef struct jitfront_c128 { double real, imag; } jitfront_c128;

#endif
