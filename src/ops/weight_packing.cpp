// Between the orders in which files store quantized weights and the layout of ir/quantized.hpp.
// These are loops on the calling thread, which share nothing, so a loader may run many at once.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include <tenslet/interop.hpp>
#include <tenslet/quantized_weight.hpp>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/quantized.hpp"
#include "ops/gguf_blocks.hpp"

namespace tenslet {
namespace {

using namespace ir::quantized;
using namespace ops::gguf;

constexpr std::int64_t slice_groups = slice_columns / group_columns;
constexpr std::int64_t row_pairs = tile_rows / 2;
constexpr std::int64_t lanes = row_pairs * slice_groups;

/// The same group of rows r and r + 8, which is one lane's share of a block.
using GroupPair = std::array<Group, 2>;

template <WeightFormat format>
struct Lane {
  static constexpr Layout layout = layout_of(format);
  static constexpr int high_bits = layout.bits == 8 ? 0 : layout.bits - 4;
  /// Whether section 4 has an entry for each row, and not for each of its groups.
  static constexpr bool has_row_extras =
      layout.scaling == Scaling::two_level || layout.scaling == Scaling::two_level_symmetric;
  static constexpr std::int64_t extra_bytes =
      (layout.block_bytes() - layout.extras_at()) / (has_row_extras ? tile_rows : 2 * lanes);

  std::uint8_t* block;
  std::int64_t number;

  std::uint8_t* codes(std::int64_t half) const { return block + (half * lanes + number) * 16; }
  /// The word that has the high bits for the lane's `word` of section 1.
  std::uint8_t* high_word(std::int64_t word) const {
    return block + Layout::high_bits_at + (2 * number * high_bits + word * high_bits / 4) * 4;
  }
  std::uint8_t* scale(std::int64_t row) const {
    return block + layout.scales_at() + (2 * number + row) * 2;
  }
  std::uint8_t* extra(std::int64_t row) const {
    const std::int64_t entry = has_row_extras ? number / slice_groups : number;
    return block + layout.extras_at() + (2 * entry + row) * extra_bytes;
  }

  void write(const GroupPair& pair) const {
    for (std::int64_t half = 0; half < 2; ++half) {
      const Words lower = pair[0].codes[half];
      const Words upper = pair[1].codes[half];
      if constexpr (layout.bits == 8) {
        store(codes(half), lower);
        store(codes(half) + Layout::high_bits_at, upper);
      } else {
        store(codes(half), (lower & byte_mask(4)) | (upper & byte_mask(4)) << 4);
      }
      const Words high = (lower >> 4 & byte_mask(4)) | (upper & ~byte_mask(4));
      if constexpr (high_bits == 1) {
        store(high_word(4 * half), high[0] | high[1] << 1 | high[2] << 2 | high[3] << 3);
      } else if constexpr (high_bits == 2) {
        store(high_word(4 * half), high[0] | high[1] << 2);
        store(high_word(4 * half + 2), high[2] | high[3] << 2);
      }
    }
    for (std::int64_t row = 0; row < 2; ++row) {
      store(scale(row), pair[row].scale);
      std::memcpy(extra(row), &pair[row].extra, extra_bytes);
    }
  }

  Group read(std::int64_t row) const {
    Group group{.scale = load<std::uint16_t>(scale(row))};
    std::memcpy(&group.extra, extra(row), extra_bytes);
    for (std::int64_t half = 0; half < 2; ++half) {
      group.codes[half] = layout.bits == 8 ? load<Words>(codes(half) + row * Layout::high_bits_at)
                                           : load_field(codes(half), 4 * row, 4);
      for (int word = 0; high_bits > 0 && word < 4; ++word) {
        const auto high = load<std::uint32_t>(high_word(4 * half + word));
        group.codes[half][word] |= (high >> (4 * row + high_bits * word % 4) & byte_mask(high_bits))
                                   << 4;
      }
    }
    return group;
  }
};

/// The elements of a tensor on the CPU, in row-major order.
class HostBytes {
 public:
  HostBytes(std::string_view operation, const Tensor& tensor) {
    require(tensor.device().kind() == DeviceKind::cpu,
            "{}: expected tensors on the CPU, but got {}", operation, tensor.device());
    view_ = lend(tensor.detach().contiguous());
  }

  std::uint8_t* at(std::int64_t offset) const {
    return static_cast<std::uint8_t*>(view_.data) + offset;
  }

 private:
  SharedView view_;
};

Shape packed_shape(WeightFormat format, std::int64_t out, std::int64_t in) {
  return {ceil_div(out, tile_rows), ceil_div(in, slice_columns), layout_of(format).block_bytes()};
}

/// Calls `visit(lane, row, group)` for the lanes of all blocks, with the lower of the lane's rows.
template <WeightFormat format, class Visit>
void for_each_lane(std::string_view operation, const Tensor& data, const Visit& visit) {
  const HostBytes bytes(operation, data);
  const std::int64_t slices = data.size(1);
  const std::int64_t blocks = data.size(0) * slices;
  for (std::int64_t block = 0; block < blocks; ++block) {
    std::uint8_t* const start = bytes.at(block * layout_of(format).block_bytes());
    const std::int64_t first_row = block / slices * tile_rows;
    const std::int64_t first_group = block % slices * slice_groups;
    for (std::int64_t row = 0; row < row_pairs; ++row) {
#pragma GCC unroll 4
      for (std::int64_t group = 0; group < slice_groups; ++group) {
        visit(Lane<format>{start, row * slice_groups + group}, first_row + row,
              first_group + group);
      }
    }
  }
}

/// A matrix from `group_at(row, group)`. Its padding has scales of zero.
template <WeightFormat format, class GroupAt>
[[gnu::flatten]] QuantizedWeight pack(std::string_view operation, std::int64_t out, std::int64_t in,
                                      const GroupAt group_at) {
  const Tensor data = empty(packed_shape(format, out, in), uint8, "cpu");
  const std::int64_t groups = in / group_columns;
  for_each_lane<format>(operation, data, [&](auto lane, std::int64_t row, std::int64_t group) {
    const bool is_inside = group < groups;
    lane.write({is_inside && row < out ? group_at(row, group) : Group(),
                is_inside && row + row_pairs < out ? group_at(row + row_pairs, group) : Group()});
  });
  return {data, out, in, format};
}

template <WeightFormat format, class Block>
struct GgufFormat {
  static QuantizedWeight from_blocks(const Tensor& blocks) {
    constexpr std::string_view name = "from_gguf_blocks";
    require(blocks.dtype() == uint8 && blocks.rank() == 2 && blocks.size(1) % Block::bytes == 0,
            "{}: expected uint8 [out, a multiple of {}] for {}, but got {} {}", name, Block::bytes,
            to_string(format), blocks.dtype(), blocks.shape());
    const HostBytes bytes(name, blocks);
    const std::int64_t pitch = blocks.size(1);
    const std::int64_t in = pitch / Block::bytes * Block::groups * group_columns;
    return pack<format>(name, blocks.size(0), in,
                        [start = bytes.at(0), pitch](std::int64_t row, std::int64_t group) {
                          return Block::read(start + row * pitch + offset_of(group),
                                             group % Block::groups);
                        });
  }

  [[gnu::flatten]] static Tensor to_blocks(const QuantizedWeight& weight) {
    constexpr std::string_view name = "to_gguf_blocks";
    const Tensor& data = weight.data;
    require(weight.out >= 0 && weight.in >= 0 && weight.in % (Block::groups * group_columns) == 0 &&
                data.dtype() == uint8 &&
                data.shape() == packed_shape(format, weight.out, weight.in),
            "{}: {} data of shape {} are not those of a {} matrix [{}, {}]", name, data.dtype(),
            data.shape(), to_string(format), weight.out, weight.in);
    const std::int64_t groups = weight.in / group_columns;
    const std::int64_t pitch = offset_of(groups);
    Tensor blocks = empty({weight.out, pitch}, uint8, "cpu");
    const HostBytes bytes(name, blocks);
    std::fill_n(bytes.at(0), blocks.numel(), std::uint8_t{0});
    for_each_lane<format>(name, data, [&](auto lane, std::int64_t lower_row, std::int64_t group) {
      for (std::int64_t which = 0; which < 2; ++which) {
        const std::int64_t row = lower_row + which * row_pairs;
        if (row >= weight.out || group >= groups) return;
        Block::write(bytes.at(row * pitch + offset_of(group)), group % Block::groups,
                     lane.read(which));
      }
    });
    return blocks;
  }

  /// Of the block that has a row's group.
  static std::int64_t offset_of(std::int64_t group) { return group / Block::groups * Block::bytes; }
};

template <class Visit>
auto with_gguf_format(std::string_view operation, WeightFormat format, const Visit& visit) {
  using enum WeightFormat;
  switch (format) {
    case q4_0:
      return visit(GgufFormat<q4_0, NibbleBlock<4, false>>());
    case q4_1:
      return visit(GgufFormat<q4_1, NibbleBlock<4, true>>());
    case q5_0:
      return visit(GgufFormat<q5_0, NibbleBlock<5, false>>());
    case q5_1:
      return visit(GgufFormat<q5_1, NibbleBlock<5, true>>());
    case q8_0:
      return visit(GgufFormat<q8_0, ByteBlock>());
    case q4_k:
      return visit(GgufFormat<q4_k, TwoLevelBlock<4>>());
    case q5_k:
      return visit(GgufFormat<q5_k, TwoLevelBlock<5>>());
    case q6_k:
      return visit(GgufFormat<q6_k, SixBitBlock>());
    case uint4:
      break;
  }
  fail("{}: GGUF has no blocks for {}", operation, to_string(format));
}

}  // namespace

QuantizedWeight from_gguf_blocks(const Tensor& blocks, WeightFormat format) {
  return with_gguf_format("from_gguf_blocks", format,
                          [&](auto gguf) { return gguf.from_blocks(blocks); });
}

Tensor to_gguf_blocks(const QuantizedWeight& weight) {
  return with_gguf_format("to_gguf_blocks", weight.format,
                          [&](auto gguf) { return gguf.to_blocks(weight); });
}

QuantizedWeight pack_weight(const Tensor& codes, const Tensor& scales, const Tensor& zero_points) {
  constexpr std::string_view name = "pack_weight";
  require(codes.dtype() == uint8 && scales.dtype() == float16 && zero_points.dtype() == uint8,
          "{}: expected uint8 codes, float16 scales and uint8 zero points, but got {}, {} and {}",
          name, codes.dtype(), scales.dtype(), zero_points.dtype());
  require(codes.rank() == 2 && scales.rank() == 2 && scales.size(0) == codes.size(0) &&
              zero_points.shape() == scales.shape() && scales.size(1) > 0 &&
              codes.size(1) % (scales.size(1) * group_columns) == 0,
          "{}: expected codes [out, in], and scales and zero points [out, groups] for groups of a "
          "multiple of {} columns, but got {}, {} and {}",
          name, group_columns, codes.shape(), scales.shape(), zero_points.shape());
  const HostBytes code_bytes(name, codes);
  const HostBytes scale_bytes(name, scales);
  const HostBytes zero_bytes(name, zero_points);
  const std::int64_t in = codes.size(1);
  const std::int64_t row_scales = scales.size(1);
  const std::int64_t groups_per_scale = in / row_scales / group_columns;

  Words all_bits{};
  const auto group_at = [&](std::int64_t row, std::int64_t group) {
    const std::uint8_t* const start = code_bytes.at(row * in + group * group_columns);
    const std::int64_t at = row * row_scales + group / groups_per_scale;
    const Group found{{load<Words>(start), load<Words>(start + 16)},
                      load<std::uint16_t>(scale_bytes.at(2 * at)),
                      *zero_bytes.at(at)};
    all_bits |= found.codes[0] | found.codes[1];
    return found;
  };
  QuantizedWeight weight = pack<WeightFormat::uint4>(name, codes.size(0), in, group_at);
  require(((all_bits[0] | all_bits[1] | all_bits[2] | all_bits[3]) & ~byte_mask(4)) == 0,
          "{}: expected codes under 16, but got a greater one", name);
  return weight;
}

}  // namespace tenslet
