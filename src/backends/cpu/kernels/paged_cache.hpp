// The operands of one call of CachedAttention: where its sequences' tokens are, new and cached.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "backends/cpu/kernel.hpp"

namespace tenslet::cpu {

class PagedCache {
 public:
  using Input = ir::CachedAttention::Input;

  struct Sequence {
    /// Its row of the page table.
    std::int64_t number;
    /// The tokens that it has in the cache already.
    std::int64_t length;
    /// Its new tokens, among all the sequences'.
    std::int64_t first_token;
    std::int64_t tokens;

    std::int64_t end() const { return length + tokens; }
  };

  /// `operands` are the inputs, then the outputs.
  PagedCache(const Routines& simd, std::span<const ir::Operand> operands, const Call& call);

  /// The next sequence that has new tokens and no fault, if one is left.
  std::optional<Sequence> next_sequence();
  /// Throws for the first fault that `next_sequence` met.
  void report() const;

  /// The earliest key that the token at a position attends to.
  std::int64_t first_key(std::int64_t position) const {
    return std::max<std::int64_t>(0, position + 1 - window_);
  }
  std::int64_t window() const { return window_; }

  /// Some heads of one token, as [heads, dim].
  MatrixView queries(std::int64_t token, std::int64_t head, std::int64_t heads) const;
  MatrixView results(std::int64_t token, std::int64_t head, std::int64_t heads) const;

  /// The slots from a position on, up to `most` of them and the end of their page.
  MatrixView slots(Input cache, const Sequence& sequence, std::int64_t head, std::int64_t position,
                   std::int64_t most) const;

  /// Stores one head of a sequence's new keys and values, through `scratch`, which has `rows` rows.
  /// Here and in `read`, rows of floats have a `padded_pitch`.
  void write(const Sequence& sequence, std::int64_t head, float* scratch, std::int64_t rows) const;
  /// Loads the positions [first, first + count) of one head from one of the two caches.
  void read(Input cache, const Sequence& sequence, std::int64_t head, std::int64_t first,
            std::int64_t count, float* to) const;

 private:
  struct Fault {
    std::int64_t index;
    std::int64_t size;
  };

  std::int64_t integer(Input input, std::int64_t row, std::int64_t column = 0) const;
  /// Whether the index lies in [least, size). If not, it is a fault.
  bool check(std::int64_t index, std::int64_t size, std::int64_t least = 0);
  bool has_pages(const Sequence& sequence);
  /// Of q, k, v or the result: `rows` steps along `axis`, from one token and head.
  MatrixView rows_of(std::size_t operand, std::int64_t token, std::int64_t head, int axis,
                     std::int64_t rows) const;

  const Routines& simd_;
  std::span<const ir::Operand> operands_;
  std::span<std::byte* const> bases_;
  std::size_t result_;
  std::int64_t page_size_;
  std::int64_t dim_;
  std::int64_t window_;
  /// Where `next_sequence` goes on.
  std::int64_t next_number_ = 0;
  std::int64_t next_token_ = 0;
  std::optional<Fault> fault_;
};

}  // namespace tenslet::cpu
