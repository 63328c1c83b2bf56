// Multiplies a prepared sparse matrix and its transpose on both sides, and compares with plain loops.

#include "expect.h"

enum { ROWS = 2, COLUMNS = 3, WIDEST = 70 };
static const float DENSE[ROWS][COLUMNS] = {{2, 0, 1}, {0, 3, 0}};
static float x[COLUMNS * WIDEST], y[COLUMNS * WIDEST];

#define X(...) &(TilerunShapedInput){NULL, TILERUN_DTYPE_FLOAT, x, __VA_ARGS__}
#define Y(...) &(TilerunShapedOutput){NULL, TILERUN_DTYPE_FLOAT, y, __VA_ARGS__}

static float entry(int transposed, size_t row, size_t column) {
    return transposed ? DENSE[column][row] : DENSE[row][column];
}

static void products(const TilerunSparseMatrix *matrix, int transposed, size_t width) {
    size_t rows, columns;
    OK(tilerun_sparse_matrix_shape(matrix, &rows, &columns));
    EXPECT(rows == (transposed ? COLUMNS : ROWS) && columns == (transposed ? ROWS : COLUMNS));

    poison(y, COLUMNS * WIDEST);
    OK(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(columns, width)), Y(SHAPE(rows, width))));
    for (size_t at = 0; at < rows * width; at++) {
        float sum = 0;
        for (size_t inner = 0; inner < columns; inner++) {
            sum += entry(transposed, at / width, inner) * x[inner * width + at % width];
        }
        EXPECT(y[at] == sum);
    }

    poison(y, COLUMNS * WIDEST);
    OK(tilerun_sparse_matrix_multiply_left(matrix, X(SHAPE(width, rows)), Y(SHAPE(width, columns))));
    for (size_t at = 0; at < width * columns; at++) {
        float sum = 0;
        for (size_t inner = 0; inner < rows; inner++) {
            sum += x[at / columns * rows + inner] * entry(transposed, inner, at % columns);
        }
        EXPECT(y[at] == sum);
    }
}

static void vectors(const TilerunSparseMatrix *matrix) {
    poison(y, COLUMNS);
    OK(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(3)), Y(SHAPE(2))));
    EXPECT(equal(y, (float[]){5, 6}, 2));
    poison(y, COLUMNS);
    OK(tilerun_sparse_matrix_multiply_left(matrix, X(SHAPE(2)), Y(SHAPE(3))));
    EXPECT(equal(y, (float[]){2, 6, 1}, 3));
}

static void doubles(const TilerunPlugins *plugins) {
    const double fine = 1 + 0x1p-40, from[] = {2, 4};
    double to[1] = {0};
    TilerunArray *sparse = array(
        (TilerunTensor){TILERUN_DTYPE_DOUBLE, SHAPE(1, 2), &fine, 1, 1, (uint32_t[]){0, 1}, 2, (uint32_t[]){1}, 1});
    TilerunSparseMatrix *matrix;
    OK(tilerun_sparse_matrix_new(sparse, NULL, plugins, &matrix));
    const TilerunShapedInput input = {NULL, TILERUN_DTYPE_DOUBLE, from, SHAPE(2)};
    const TilerunShapedOutput output = {NULL, TILERUN_DTYPE_DOUBLE, to, SHAPE(1)};
    OK(tilerun_sparse_matrix_multiply(matrix, &input, &output));
    EXPECT(to[0] == 4 * fine);
    tilerun_sparse_matrix_free(matrix);
    tilerun_array_free(sparse);
}

static void mistakes(const TilerunSparseMatrix *matrix) {
    FAILS(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(4, 3)), Y(SHAPE(2, 4))), "[2, 3] by [4, 3]");
    FAILS(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(3, 4)), Y(SHAPE(4, 2))), "[2, 4], but y has [4, 2]");
    FAILS(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(3, 1, 1)), Y(SHAPE(2))), "[3, 1, 1]");
    FAILS(tilerun_sparse_matrix_multiply_left(matrix, X(SHAPE(2, 4)), Y(SHAPE(4, 3))), "[2, 4] by [2, 3]");
    const TilerunShapedOutput halves = {NULL, TILERUN_DTYPE_HALF, y, SHAPE(2)};
    const TilerunShapedOutput within_x = {NULL, TILERUN_DTYPE_FLOAT, x + 2, SHAPE(2)};
    FAILS(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(3)), &halves), "y cannot be half");
    INVALID(tilerun_sparse_matrix_multiply(matrix, X(SHAPE(3)), &within_x), "overlaps");
    INVALID(tilerun_sparse_matrix_multiply(matrix, NULL, Y(SHAPE(2))), "x is NULL");
    INVALID(tilerun_sparse_matrix_multiply_left(NULL, X(SHAPE(2)), Y(SHAPE(3))), "matrix is NULL");
    INVALID(tilerun_sparse_matrix_shape(matrix, NULL, NULL), "rows is NULL");
}

int main(void) {
    for (size_t at = 0; at < COLUMNS * WIDEST; at++) {
        x[at] = (float)at + 1;
    }
    TilerunArray *sparse = array((TilerunTensor){TILERUN_DTYPE_FLOAT, SHAPE(ROWS, COLUMNS), (float[]){2, 1, 3}, 3, 1,
                                                 (uint32_t[]){0, 2, 3}, 3, (uint32_t[]){0, 2, 1}, 3});
    TilerunArray *dense = array((TilerunTensor){TILERUN_DTYPE_FLOAT, SHAPE(ROWS, COLUMNS), DENSE, .value_count = 6});
    TilerunPlugins *plugins;
    TilerunSparseMatrix *matrix, *transposed;
    OK(tilerun_plugins_new(NULL, 0, &plugins));
    FAILS(tilerun_sparse_matrix_new(dense, NULL, plugins, &matrix), "sparse");
    INVALID(tilerun_sparse_matrix_new(sparse, NULL, NULL, &matrix), "plugins is NULL");
    OK(tilerun_sparse_matrix_new(sparse, NULL, plugins, &matrix));
    OK(tilerun_sparse_matrix_transposed(matrix, &transposed));
    tilerun_array_free(sparse);
    tilerun_array_free(dense);
    doubles(plugins);
    tilerun_plugins_free(plugins);

    mistakes(matrix);
    vectors(matrix);
    const size_t widths[] = {0, 1, 5, WIDEST, 5};
    for (size_t at = 0; at < sizeof widths / sizeof *widths; at++) {
        products(matrix, 0, widths[at]);
        products(transposed, 1, widths[at]);
    }
    tilerun_sparse_matrix_free(matrix);
    products(transposed, 1, 2);
    tilerun_sparse_matrix_free(transposed);
    tilerun_sparse_matrix_free(NULL);
    return EXIT_SUCCESS;
}
