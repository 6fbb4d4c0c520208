/* What a library and a module both give the run-time: the CPU's level, and the life of the thread pool. */

#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

typedef intptr_t word;

/* glue.py lists the routines that are declared with these two. */
#define RUNTIME(name) __asm__("jf." name)
#define REPLACES(name) __asm__("jf." name)
#define AT(address, offset) (*(word *)((word)(address) + (offset)))
#define LEVELS 5

word stop_workers(void) RUNTIME("pool.stop_workers");
word pool_before_fork(word fail) RUNTIME("pool.before_fork");
word pool_in_parent(void) RUNTIME("pool.after_fork_in_parent");
word pool_in_child(void) RUNTIME("pool.after_fork_in_child");
word free_kept(void) RUNTIME("memory.free_kept");

static word thread_count, huge_pages = 1, stack_floor_key;
word *thread_count_at RUNTIME("provided.thread_count") = &thread_count;
word *huge_pages_at RUNTIME("provided.huge_pages") = &huge_pages;
word *stack_floor_key_at RUNTIME("provided.stack_floor_key") = &stack_floor_key;

/* For each level, a function's code for strided and for dense arguments; NULL if it was not built. */
typedef void (*const code_table[LEVELS][2])(void);

static const char *unusable; /* why no function can run, or NULL */
static void choose_code(int level); /* generated */

static int cpu_level(void) {
#ifdef __x86_64__
    unsigned a, b, d, basic = 0, extended = 0, structured = 0, saved = 0, c;
    __get_cpuid(1, &a, &b, &basic, &d);
    __get_cpuid(0x80000001, &a, &b, &extended, &d);
    __get_cpuid_count(7, 0, &a, &structured, &c, &d);
    if (basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system saves */
#define HAS(found, wanted) (((found) & (wanted)) == (wanted))
    if (!HAS(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
        !HAS(extended, bit_LAHF_LM))
        return 1;
    if (!HAS(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_XSAVE) || !HAS(extended, bit_LZCNT) ||
        !HAS(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !HAS(saved, 0x6))
        return 2;
    if (!HAS(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL) || !HAS(saved, 0xe6))
        return 3;
    return 4;
#else
    return 1;
#endif
}

static void fill_plan(word *plan, code_table code, int level) {
    while (!code[level][0]) level--;
    AT(plan, AT_STRIDED_CODE) = (word)code[level][0];
    AT(plan, AT_DENSE_CODE) = (word)code[level][1];
}

static word count_threads(void) {
    const char *setting = getenv("JITFRONT_NUM_THREADS");
    cpu_set_t allowed;
    long count = setting ? strtol(setting, NULL, 10) : 0;
    if (count < 1 && !sched_getaffinity(0, sizeof allowed, &allowed)) count = CPU_COUNT(&allowed);
    if (count < 1) count = sysconf(_SC_NPROCESSORS_ONLN);
    return count < 1 ? 1 : count > AT_MOST_THREADS ? AT_MOST_THREADS : count;
}

static void before_fork(void) { pool_before_fork(0); }
static void in_parent(void) { pool_in_parent(); }
static void in_child(void) { pool_in_child(); }

__attribute__((constructor)) static void start(void) {
    pthread_key_t key;
    int level = cpu_level();
    if (level < LEAST_LEVEL) {
        unusable = "this code was built for the CPU level " LEAST_CPU ", which this machine does not reach";
    } else if (pthread_key_create(&key, NULL)) {
        unusable = "no thread-local key is left"; /* stamps.py knows a built file by these words */
    } else {
        stack_floor_key = key;
        thread_count = pthread_atfork(before_fork, in_parent, in_child) ? 1 : count_threads();
        choose_code(level);
    }
}

/* The workers must be gone before their code is. A call that comes later still works, alone. */
__attribute__((destructor)) static void stop(void) {
    if (unusable) return;
    thread_count = 1;
    stop_workers();
    free_kept();
    pthread_key_delete((pthread_key_t)stack_floor_key);
}
