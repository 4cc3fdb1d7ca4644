// The products that use dot-product instructions, in bfloat16 and in int8, as tables for each
// instruction set that has them.
//
// Such an instruction takes a word from each side, which holds neighbours along the depth: two
// bfloat16, or four bytes. So b is packed in tiles of 16 columns, each as words [depth / 2 or
// depth / 4, 16]. The rows of a are plain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/simd/quantized_routines.hpp"
#include "backends/cpu/simd/routines.hpp"

namespace tenslet::cpu {

inline constexpr std::int64_t dot_tile_columns = 16;

/// What a microkernel asks of its caller.
struct Microkernel {
  /// The block of the product that it keeps in registers. Multiples of these are fastest.
  std::int64_t rows;
  std::int64_t columns;
  /// It rounds the number of rows up to this. The spare rows of a may hold anything, and those of c
  /// are overwritten.
  std::int64_t row_unit;
  /// It rounds the depth up to this. The spare depth must be zero in both a and b.
  std::int64_t depth_unit;
  /// Null, or what claims AMX's tile registers for this thread, and what gives them back.
  void (*claim_tiles)() = nullptr;
  void (*release_tiles)() = nullptr;
};

/// A microkernel may be called only while its thread has one of these. They do not nest, and one
/// should last for a whole task.
class MicrokernelScope {
 public:
  explicit MicrokernelScope(const Microkernel& kernel) : release_(kernel.release_tiles) {
    if (kernel.claim_tiles != nullptr) kernel.claim_tiles();
  }
  MicrokernelScope(const MicrokernelScope&) = delete;
  MicrokernelScope& operator=(const MicrokernelScope&) = delete;
  ~MicrokernelScope() {
    if (release_ != nullptr) release_();
  }

 private:
  void (*release_)();
};

/// c [rows, columns] = a [rows, depth] times b [depth, columns], or c plus that.
template <class Element>
struct DotProduct {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  const Element* a;
  std::int64_t a_pitch;
  const Word* b;
  /// The words from one tile of b to the next.
  std::int64_t b_pitch;
  /// In b and c, columns are padded to whole tiles.
  float* c;
  std::int64_t c_pitch;
  bool accumulate = false;
  /// As in `Product`.
  std::span<const Region> ahead{};
};

/// The elements are the bits of bfloat16. Sums are float32, and subnormal numbers count as zero.
using Bf16Product = DotProduct<std::uint16_t>;

/// How the factors that follow a tile's codes make weights of them. Each group of 32 along the
/// depth has two rows of 16 floats.
enum class Grouping : std::uint8_t {
  /// first * (code - zero)
  symmetric,
  /// first * code - second
  offset,
  /// As `symmetric` for the first 16, and second * (code - zero) for the others.
  halves,
  /// As `symmetric`, where all the groups of a column have one scale. So the whole depth is one
  /// group, for the activations too.
  channel,
};

/// The words in a tile of codes and factors, whose depth is whole slices of a quantized matrix.
constexpr std::int64_t int8_tile_words(std::int64_t depth) {
  return (depth / 4 + depth / 32 * 2) * dot_tile_columns;
}

/// One group of one row of activations, whose values are the scale times their codes.
struct ActivationGroup {
  /// Groups lie as [rows / this, groups in the depth, this].
  static constexpr std::int64_t interleaved_rows = 8;

  float scale;
  /// Of the values, for `Grouping::offset`.
  float sum;
  /// What the weights' zero point adds to the products: in each half, or else the first for all.
  std::int32_t corrections[2];
};

struct Int8Product : DotProduct<std::int8_t> {
  const ActivationGroup* groups;
};

/// The product of many rows with weights of one format.
struct Int8Method {
  Microkernel kernel;
  Grouping grouping;
  /// The code that stands for zero.
  std::int32_t zero;
  /// Writes a tile, for all the depth of its blocks.
  void (*pack)(Blocks blocks, Word* to);
  /// Rounds each group of a row of bfloat16 to the integers from -127 to 127. The depth is a
  /// multiple of 32, and `groups` is the row's first.
  void (*quantize)(const std::uint16_t* row, std::int64_t depth, std::int32_t zero,
                   std::int8_t* codes, ActivationGroup* groups);
  void (*multiply)(const Int8Product& product);
};

struct Int8Routines {
  /// These two have an entry for each `WeightFormat`.
  std::span<const FewRowRoutines> few_rows;
  std::span<const Int8Method> many_rows;
  /// For q8_0, by `Grouping::channel`.
  Int8Method per_channel;
};

struct Bf16Routines {
  Microkernel kernel;
  /// Copies a bfloat16 matrix of any strides into rows, and pads each with zeros to `depth`.
  void (*pack_rows)(const MatrixView& a, std::int64_t depth, std::uint16_t* to, std::int64_t pitch);
  /// Packs a bfloat16 matrix [depth, columns] of any strides into tiles, one after another. It pads
  /// with zeros, to whole tiles and to `depth`, which is a multiple of the kernel's unit.
  void (*pack_columns)(const MatrixView& b, std::int64_t depth, Word* to);
  void (*multiply)(const Bf16Product& product);
  /// Rounds the weights of a tile's blocks to bfloat16, as a tile.
  void (*pack_quantized)(const Int8Method& format, Blocks blocks, std::int64_t block_bytes,
                         Word* to);
  /// Whether that and `multiply` beat a product in int8 that stops for each group's scales.
  bool outruns_groups = false;
};

/// What goes with one of Highway's targets on this processor. Any may be null.
struct DotRoutines {
  /// With that target's own instructions, and with VNNI or Arm's SDOT.
  const Int8Routines* bytes = nullptr;
  const Int8Routines* native_bytes = nullptr;
  const Bf16Routines* pairs = nullptr;
};

DotRoutines usable_dot_routines(std::int64_t target);

}  // namespace tenslet::cpu
