// Loads and stores: every half-precision value, and every kind of stride.
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/rig.hpp"

namespace tenslet::cpu {
namespace {

struct Half {
  DType dtype;
  int mantissa_bits;
  int bias;

  int infinity() const { return 0x7FFF >> mantissa_bits << mantissa_bits; }

  /// Takes infinity's bits as the next power of two, which is how rounding sees them.
  double magnitude(int bits) const {
    const int exponent = (bits & 0x7FFF) >> mantissa_bits;
    const int one = 1 << mantissa_bits;
    return std::ldexp(bits % one + (exponent > 0 ? one : 0),
                      std::max(exponent, 1) - bias - mantissa_bits);
  }
};

constexpr Half halves[] = {{float16, 10, 15}, {bfloat16, 7, 127}};

MatrixView row_of(std::vector<std::uint16_t>& bits, DType dtype) {
  return {reinterpret_cast<std::byte*>(bits.data()), dtype, 1, std::ssize(bits), 0, 1};
}

using Formats = EachTarget;

TEST_P(Formats, EveryHalfWidensExactly) {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const Half& half : halves) {
    std::vector<float> values(all.size());
    simd().load(row_of(all, half.dtype), values.data(), 0);
    for (const int bits : all) {
      if ((bits & 0x7FFF) > half.infinity()) {
        ASSERT_TRUE(std::isnan(values[bits])) << bits;
        continue;
      }
      const double want = (bits & 0x7FFF) == half.infinity() ? INFINITY : half.magnitude(bits);
      ASSERT_EQ(ir::word(values[bits]), ir::word(static_cast<float>(bits < 0x8000 ? want : -want)))
          << to_string(half.dtype) << " " << bits;
    }
  }
}

TEST_P(Formats, FloatsAroundEveryHalfRoundToNearestEven) {
  for (const Half& half : halves) {
    std::vector<float> values;
    std::vector<int> want;
    const auto expect = [&](float value, int bits) {
      values.insert(values.end(), {value, -value});
      want.insert(want.end(), {bits, bits | 0x8000});
    };
    for (int bits = 0; bits < half.infinity(); ++bits) {
      const auto tie = static_cast<float>((half.magnitude(bits) + half.magnitude(bits + 1)) / 2);
      expect(static_cast<float>(half.magnitude(bits)), bits);
      expect(std::nextafter(tie, 0.0F), bits);
      expect(tie, bits + bits % 2);
      expect(std::nextafter(tie, INFINITY), bits + 1);
    }
    expect(0x1p-149F, 0);
    expect(0x1.FFFFFEp127F, half.infinity());
    expect(INFINITY, half.infinity());

    std::vector<std::uint16_t> got(values.size());
    simd().store(values.data(), 0, row_of(got, half.dtype));
    for (std::size_t at = 0; at < got.size(); ++at) {
      ASSERT_EQ(got[at], want[at]) << to_string(half.dtype) << " of " << values[at];
    }
  }
}

TEST_P(Formats, NanStaysNanWhateverItsPayload) {
  const Memory nans{0x7F800001, 0xFF800001, 0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF};
  for (const Half& half : halves) {
    std::vector<std::uint16_t> got(nans.size());
    simd().store(nans.data(), 0, row_of(got, half.dtype));
    for (const int bits : got) EXPECT_GT(bits & 0x7FFF, half.infinity());
  }
}

/// Loads a plane, and stores it into zeroed memory. Both must match doing so element by element.
void expect_round_trip(const Routines& simd, const ir::Operand& operand) {
  Memory memory = random_memory(operand, 1);
  const MatrixView plane{reinterpret_cast<std::byte*>(memory.data()),
                         operand.dtype,
                         operand.shape[0],
                         operand.shape[1],
                         operand.strides[0],
                         operand.strides[1]};
  const std::int64_t pitch = plane.columns + plane.rows % 2;
  Memory want_loaded(plane.rows * pitch + max_lanes, 7);
  Memory loaded = want_loaded;
  Memory want_stored(memory.size() + max_lanes);
  Memory stored = want_stored;
  for (std::int64_t row = 0; row < plane.rows; ++row) {
    for (std::int64_t column = 0; column < plane.columns; ++column) {
      simd.load(plane.part(row, column, 1, 1), &want_loaded[row * pitch + column], 0);
      const std::byte* element = plane.at(row, column);
      std::memcpy(reinterpret_cast<std::byte*>(want_stored.data()) + (element - plane.data),
                  element, size_of(plane.dtype));
    }
  }
  simd.load(plane, loaded.data(), pitch);
  ASSERT_EQ(loaded, want_loaded);
  MatrixView target = plane;
  target.data = reinterpret_cast<std::byte*>(stored.data());
  simd.store(loaded.data(), pitch, target);
  ASSERT_EQ(stored, want_stored);
}

TEST_P(Formats, AnyStridesMoveTheSameElementsAndNoOthers) {
  for (const DType dtype : {float32, float16, bfloat16, int32, bool_}) {
    for (const std::int64_t rows : {1, 7, 8, 16, 19}) {
      for (const std::int64_t columns : {1, 5, 8, 16, 35}) {
        for (const Strides& strides : {Strides{columns, 1},
                                       {columns + 3, 1},
                                       {1, rows + 1},
                                       {2 * columns + 1, 2},
                                       {0, 1},
                                       {1, 0},
                                       {0, 0}}) {
          SCOPED_TRACE(to_string({rows, columns}) + " by " + to_string(strides));
          ASSERT_NO_FATAL_FAILURE(expect_round_trip(simd(), {dtype, {rows, columns}, strides}));
        }
      }
    }
  }
}

TENSLET_ON_EACH_TARGET(Formats);

}  // namespace
}  // namespace tenslet::cpu
