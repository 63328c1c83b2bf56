// Prepares a sparse matrix once, and multiplies it by dense matrices of several widths on this machine.

#include <stdio.h>
#include <stdlib.h>
#include <tilerun.h>

static void check(TilerunStatus status) {
    if (status != TILERUN_STATUS_OK) {
        fprintf(stderr, "error: %s\n", tilerun_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    // [[0, 2], [3, 0]] in CSR.
    const TilerunTensor csr = {
        TILERUN_DTYPE_FLOAT, (size_t[]){2, 2}, 2, (float[]){2, 3}, 2, 1, (uint32_t[]){0, 1, 2}, 3, (uint32_t[]){1, 0}, 2,
    };
    TilerunArray *array;
    TilerunPlugins *plugins;
    TilerunSparseMatrix *matrix;
    check(tilerun_array_new(&csr, &array));
    check(tilerun_plugins_new(NULL, 0, &plugins));
    check(tilerun_sparse_matrix_new(array, NULL, plugins, &matrix));

    for (size_t width = 1; width <= 3; width++) {
        float x[6] = {1, 2, 3, 4, 5, 6}, y[6];
        const size_t shape[] = {2, width};
        const TilerunShapedInput input = {.dtype = TILERUN_DTYPE_FLOAT, .data = x, .shape = shape, .rank = 2};
        const TilerunShapedOutput output = {.dtype = TILERUN_DTYPE_FLOAT, .data = y, .shape = shape, .rank = 2};
        check(tilerun_sparse_matrix_multiply(matrix, &input, &output));
        printf("the first column of %zu is [%g, %g]\n", width, y[0], y[width]);
    }

    tilerun_sparse_matrix_free(matrix);
    tilerun_plugins_free(plugins);
    tilerun_array_free(array);
    return EXIT_SUCCESS;
}
