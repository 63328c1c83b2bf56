// Sparse matrices on the host. Their indices count elements, and each block's values are row-major.
#pragma once

#include "../tilerun/products.hpp"

namespace popsparse {

using BlockDimensions = std::array<std::size_t, 2>;

#define TILERUN_STORAGE(Matrix)                                                                                        \
  template <typename T> struct Matrix {                                                                                \
    std::size_t numRows = 0;                                                                                           \
    std::size_t numColumns = 0;                                                                                        \
    std::vector<T> nzValues;                                                                                           \
    tilerun::Shape columnIndices;                                                                                      \
    tilerun::Shape rowIndices;                                                                                         \
    BlockDimensions blockDimensions{{1, 1}};                                                                           \
                                                                                                                       \
    Matrix() = default;                                                                                                \
    Matrix(std::size_t rows, std::size_t columns, std::vector<T> values, tilerun::Shape ofColumns,                     \
           tilerun::Shape ofRows, BlockDimensions block = {{1, 1}})                                                    \
        : numRows(rows), numColumns(columns), nzValues(std::move(values)), columnIndices(std::move(ofColumns)),        \
          rowIndices(std::move(ofRows)), blockDimensions(block) {}                                                     \
    Matrix(std::vector<T> values, tilerun::Shape ofColumns, tilerun::Shape ofRows, BlockDimensions block = {{1, 1}})   \
        : Matrix(0, 0, std::move(values), std::move(ofColumns), std::move(ofRows), block) {}                           \
    BlockDimensions getBlockDimensions() const { return blockDimensions; }                                             \
    std::size_t getBlockSize() const { return blockDimensions[0] * blockDimensions[1]; }                               \
  }

// `rowIndices` has the first row of each block.
TILERUN_STORAGE(COOMatrix);
// `rowIndices` has the number of values before each row of blocks, and then their count.
TILERUN_STORAGE(CSRMatrix);
#undef TILERUN_STORAGE

} // namespace popsparse

namespace tilerun {

// A matrix's blocks in the order that the ops take: by row, and then by column. Both count blocks.
template <typename T> struct Blocks {
  std::size_t side;
  std::vector<std::pair<std::size_t, std::size_t>> positions;
  std::vector<T> values;

  explicit Blocks(const popsparse::COOMatrix<T> &matrix) : side(matrix.blockDimensions[0]) {
    const std::size_t count = matrix.columnIndices.size();
    require(side > 0 && side == matrix.blockDimensions[1], "a sparse matrix's blocks must be square");
    require(matrix.rowIndices.size() == count && matrix.nzValues.size() == count * side * side,
            "a sparse matrix needs a row, a column and values for each block");
    const auto position = [&](std::size_t block) {
      return std::make_pair(matrix.rowIndices[block] / side, matrix.columnIndices[block] / side);
    };
    Shape order(count);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return position(a) < position(b); });
    for (const std::size_t block : order) {
      positions.push_back(position(block));
      values.insert(values.end(), matrix.nzValues.begin() + block * side * side,
                    matrix.nzValues.begin() + (block + 1) * side * side);
    }
  }

  explicit Blocks(const popsparse::CSRMatrix<T> &matrix) : Blocks(with_rows(matrix)) {}

private:
  static popsparse::COOMatrix<T> with_rows(const popsparse::CSRMatrix<T> &matrix) {
    Shape rows;
    for (std::size_t row = 0; row + 1 < matrix.rowIndices.size(); ++row) {
      require(matrix.getBlockSize() > 0 && matrix.rowIndices[row] <= matrix.rowIndices[row + 1],
              "a sparse matrix's rows are out of order");
      rows.resize(matrix.rowIndices[row + 1] / matrix.getBlockSize(), row * matrix.blockDimensions[0]);
    }
    return {matrix.nzValues, matrix.columnIndices, rows, matrix.blockDimensions};
  }
};

} // namespace tilerun
