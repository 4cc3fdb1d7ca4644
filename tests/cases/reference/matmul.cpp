#include <bit>
#include <cmath>
#include <unordered_map>

#include "cases/reference/ops.hpp"

namespace tenslet::reference {
namespace {

/// One row of the left operand, or one column of the right.
struct Line {
  std::vector<Real> elements;
  /// Whether it holds only exact integers.
  bool is_whole = true;
  bool is_constant = true;
};

/// The rows of a matrix, each kept once however often it occurs.
struct DistinctRows {
  std::vector<Line> lines;
  /// For each row, its place in `lines`.
  std::vector<std::size_t> places;
};

/// TF32 may drop the low 13 bits of a float32's fraction, or round them away.
double tf32_error(double value) {
  const bool fits = (std::bit_cast<std::uint32_t>(static_cast<float>(value)) & 0x1FFF) == 0;
  return fits ? 0 : 0x1p-10 * std::abs(value);
}

std::vector<std::uint64_t> row_hashes(const Array& matrix) {
  // The elements are visited in the order of memory, which may be by columns.
  const bool by_columns = matrix.strides()[0] < matrix.strides()[1];
  const Array visited = by_columns ? matrix.T() : matrix;
  OffsetIterator walk = visited.walk();
  std::vector<std::uint64_t> hashes(matrix.size(0), 1);
  for (std::int64_t i = 0; i < visited.size(0); ++i) {
    for (std::int64_t j = 0; j < visited.size(1); ++j) {
      const auto [value, error] = visited.data()[walk.next()];
      std::uint64_t& hash = hashes[by_columns ? j : i];
      for (const double part : {value, error}) {
        hash = (hash ^ std::bit_cast<std::uint64_t>(part)) * 0x9E3779B97F4A7C15;
        hash = (hash ^ (hash >> 32)) * 0xBF58476D1CE4E5B9;
        hash ^= hash >> 29;
      }
    }
  }
  return hashes;
}

DistinctRows distinct_rows(const Array& matrix, bool is_tf32) {
  DistinctRows rows;
  std::unordered_map<std::uint64_t, std::size_t> seen;
  for (const std::uint64_t hash : row_hashes(matrix)) {
    const auto [entry, is_new] = seen.try_emplace(hash, rows.lines.size());
    if (is_new) {
      Reader reader(matrix.select(0, std::ssize(rows.places)));
      Line& line = rows.lines.emplace_back(Line{std::vector<Real>(matrix.size(1))});
      for (Real& x : line.elements) {
        x = reader.next();
        if (is_tf32) x.error += tf32_error(x.value);
        line.is_whole = line.is_whole && x.error == 0 && x.value == std::trunc(x.value);
        line.is_constant = line.is_constant && x.value == line.elements[0].value;
      }
    }
    rows.places.push_back(entry->second);
  }
  return rows;
}

Real dot(const Line& row, const Line& column) {
  double total = 0;
  double magnitude = 0;
  double error = 0;
  for (std::size_t i = 0; i < row.elements.size(); ++i) {
    const Real a = row.elements[i];
    const Real b = column.elements[i];
    total += a.value * b.value;
    magnitude += std::abs(a.value * b.value);
    error += a.error * std::abs(b.value) + (std::abs(a.value) + a.error) * b.error;
  }
  // Small integers add up exactly, in any order.
  if (row.is_whole && column.is_whole && magnitude <= 0x1p24) return {total, 0};
  const bool are_equal = row.is_constant && column.is_constant;
  return computed(total, error + summation_error(std::ssize(row.elements), are_equal) * magnitude);
}

/// Writes the product of two matrices at `out`, and returns the place after it.
Real* multiply(const Array& a, const Array& b, bool is_tf32, Real* out) {
  const DistinctRows rows = distinct_rows(a, is_tf32);
  const DistinctRows columns = distinct_rows(b.T(), is_tf32);
  std::vector<Real> products;
  for (const Line& row : rows.lines) {
    for (const Line& column : columns.lines) products.push_back(dot(row, column));
  }
  for (const std::size_t i : rows.places) {
    for (const std::size_t j : columns.places) *out++ = products[i * columns.lines.size() + j];
  }
  return out;
}

Array product(const Array& a, const Array& b, std::optional<Precision> precision, DType dtype) {
  if (b.rank() == 1) return product(a, b.unsqueeze(1), precision, dtype).squeeze(-1);
  if (a.rank() == 1) return product(a.unsqueeze(0), b, precision, dtype).squeeze(-2);
  const Shape batch = broadcast(a.shape().slice(0, -2), b.shape().slice(0, -2));
  const auto batches_of = [&](const Array& x) {
    return OffsetIterator(
        batch,
        x.as_strided(x.shape().slice(0, -2), x.strides().slice(0, -2)).expand(batch).strides());
  };
  const auto matrix_at = [](const Array& x, std::int64_t offset) {
    return x.as_strided({x.size(-2), x.size(-1)}, {x.strides()[-2], x.strides()[-1]}, offset);
  };
  Shape shape = batch;
  shape.push_back(a.size(-2));
  shape.push_back(b.size(-1));
  Array result(shape, dtype);
  const bool is_tf32 = a.dtype() == float32 && precision == Precision::tf32;
  OffsetIterator left = batches_of(a);
  OffsetIterator right = batches_of(b);
  for (Real* out = result.data(); out != result.data() + result.numel();) {
    out = multiply(matrix_at(a, left.next()), matrix_at(b, right.next()), is_tf32, out);
  }
  return result;
}

}  // namespace

Array matmul(const Array& a, const Array& b, std::optional<Precision> precision) {
  return product(a, b, precision, a.dtype());
}

Array linear(const Array& x, const Array& weight, const std::optional<Array>& bias,
             std::optional<Precision> precision) {
  if (!bias) return matmul(x, weight.T(), precision);
  return (product(x, weight.T(), precision, float32) + *bias).to(x.dtype());
}

void gemm(const Array& a, const Array& b, const Array& c, float alpha, float beta,
          std::optional<Precision> precision) {
  Array result = product(a, b, precision, float32);
  if (alpha != 1) result = result * double{alpha};
  if (beta != 0) result = result + c.to(float32) * double{beta};
  c.copy_(result);
}

}  // namespace tenslet::reference
