/* Calls the library of stress.py in the ways that a C program may. It is also valid C++. */

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stress.h"
#include "kernels.h" /* two libraries' headers go together */
#include "stress.h"

enum { SIZE = 300000, THREADS = 4 };
static double input[SIZE];

static void *work(void *unused) {
    for (int repetition = 0; repetition < 3; repetition++) {
        jitfront_f64_1d whole, tail, own;
        assert(stress_three(jitfront_f64_1d_of(input, SIZE), 1, &whole, &tail, &own, NULL) == JITFRONT_OK);
        assert(own.data == input + SIZE - 1 && own.strides[0] == -1 && !own.owner.buffer);
        for (int k = 0; k < SIZE; k++) assert(whole.data[k] == 2 * k + 1);
        jitfront_release(&whole.owner);
        jitfront_release(&whole.owner);
        assert(tail.shape[0] == SIZE - 1 && tail.data[0] == 3); /* it shares the buffer, which it keeps alive */
        jitfront_release(&tail.owner);
        jitfront_release(&own.owner);
    }
    return unused;
}

static void expect(jitfront_status found, jitfront_status wanted, const jitfront_error *error, const char *type) {
    if (found != wanted || strcmp(error->type, type)) {
        fprintf(stderr, "wanted %s, got %d %s: %s\n", type, (int)found, error->type, error->message);
        abort();
    }
}

static void errors(void) {
    jitfront_error e;
    jitfront_f64_1d a = jitfront_f64_1d_of(input, 9), whole, tail;
    double number;
    int64_t depth;
    expect(stress_three(a, 9, &whole, &tail, NULL, &e), JITFRONT_EXCEPTION, &e, "IndexError");
    assert(!whole.data && !whole.owner.buffer && !tail.shape[0]);
    expect(stress_three(a, 0, NULL, NULL, NULL, &e), JITFRONT_OK, &e, "");
    expect(stress_three(jitfront_f64_1d_of(NULL, 1), 0, &whole, NULL, NULL, &e), JITFRONT_BAD_ARGUMENT, &e, "SignatureError");
    expect(stress_three(jitfront_f64_1d_of(input, -1), 0, &whole, NULL, NULL, &e), JITFRONT_BAD_ARGUMENT, &e, "SignatureError");
    a.data = (double *)((char *)input + 1);
    expect(stress_three(a, 0, &whole, NULL, NULL, &e), JITFRONT_BAD_ARGUMENT, &e, "SignatureError");

    expect(stress_awkward(0, 2, true, &whole, &number, &e), JITFRONT_OK, &e, "");
    assert(number == 2 && whole.shape[0] == 0);
    jitfront_release(&whole.owner);
    expect(stress_awkward(3, (1LL << 60) + 1, true, &whole, &number, &e), JITFRONT_EXCEPTION, &e, "OverflowError");
    expect(stress_awkward(3, (1LL << 60) + 1, false, &whole, &number, &e), JITFRONT_NEEDS_PYTHON, &e, "NeedsPython");
    expect(stress_awkward(1LL << 47, 1, true, &whole, &number, &e), JITFRONT_OUT_OF_MEMORY, &e, "MemoryError");
    expect(stress_awkward(-1, 1, true, &whole, &number, &e), JITFRONT_EXCEPTION, &e, "ValueError");
    assert(strlen(e.message) > 240 && strlen(e.message) % 2 == 0); /* cut between two-byte characters */

    expect(stress_int(500, &depth, &whole, &e), JITFRONT_OK, &e, "");
    assert(depth == 500 && whole.data[2] == 2);
    whole.data[2] = 7; /* a constant comes back as a copy */
    jitfront_release(&whole.owner);
    expect(stress_int(5000, &depth, &whole, &e), JITFRONT_EXCEPTION, &e, "RecursionError");
}

int main(void) {
    pthread_t threads[THREADS];
    int status;
    for (int k = 0; k < SIZE; k++) input[k] = k;
    for (int k = 0; k < THREADS; k++) assert(!pthread_create(&threads[k], NULL, work, NULL));
    for (int k = 0; k < THREADS; k++) pthread_join(threads[k], NULL);
    errors();
    pid_t child = fork();
    work(NULL);
    if (!child) return 0;
    assert(waitpid(child, &status, 0) == child && status == 0);
    puts("done");
    return 0;
}
