/* Calls the functions of kernels.py with no Python. build.py compiles and runs this. */

#include <stdio.h>

#include "kernels.h"

static int fail(const jitfront_error *error) {
    fprintf(stderr, "%s: %s\n", error->type, error->message);
    return 1;
}

int main(void) {
    jitfront_error error;

    /* An array in, and a new one out, which is ours to release. */
    double scores[2][3] = {{1, 2, 3}, {0, 0, 0}};
    jitfront_f64_2d odds;
    if (kernels_softmax(jitfront_f64_2d_of(&scores[0][0], 2, 3), &odds, &error)) return fail(&error);
    for (int64_t row = 0; row < odds.shape[0]; row++) {
        printf("softmax:");
        for (int64_t column = 0; column < odds.shape[1]; column++)
            printf(" %.4f", odds.data[row * odds.strides[0] + column * odds.strides[1]]);
        printf("\n");
    }
    jitfront_release(&odds.owner);

    /* Strided arguments, here the columns of a table, and several results. */
    double points[4][2] = {{0, 1}, {1, 3}, {2, 5}, {3, 8}}, slope, intercept;
    jitfront_f64_1d x = jitfront_f64_1d_of(&points[0][0], 4), y = jitfront_f64_1d_of(&points[0][1], 4), residuals;
    x.strides[0] = y.strides[0] = 2;
    if (kernels_fit_line(x, y, &slope, &intercept, &residuals, &error)) return fail(&error);
    printf("line: y = %.2f x + %.2f, first residual %.2f\n", slope, intercept, residuals.data[0]);
    jitfront_release(&residuals.owner);

    /* Writing in place. */
    double signal[5] = {0, 0, 8, 0, 0};
    if (kernels_smooth(jitfront_f64_1d_of(signal, 5), 1, &error)) return fail(&error);
    printf("smoothed: %g %g %g %g %g\n", signal[0], signal[1], signal[2], signal[3], signal[4]);

    /* Errors are a status and a message. There is nothing to release after one. */
    x.strides[0] = 0;
    if (kernels_fit_line(x, y, &slope, &intercept, &residuals, &error) != JITFRONT_EXCEPTION) return 1;
    printf("%s: %s\n", error.type, error.message);
    y.shape[0] = 3;
    if (kernels_fit_line(x, y, NULL, NULL, NULL, &error) != JITFRONT_BAD_ARGUMENT) return 1;
    printf("%s: %s\n", error.type, error.message);
    return 0;
}
