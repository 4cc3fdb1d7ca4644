#include "backends/cpu/kernels/paged_cache.hpp"

#include <bit>
#include <utility>

#include "backends/cpu/tiling.hpp"
#include "ir/indexer.hpp"

namespace tenslet::cpu {

PagedCache::PagedCache(const Routines& simd, std::span<const ir::Operand> operands,
                       const Call& call)
    : simd_(simd),
      operands_(operands),
      bases_(call.operands),
      result_(operands.size() - 3),
      page_size_(operands[Input::key_cache].shape[2]),
      dim_(operands[Input::q].shape[2]),
      window_(std::bit_cast<std::int32_t>(call.scalars[1])) {}

std::optional<PagedCache::Sequence> PagedCache::next_sequence() {
  const bool has_starts = result_ > Input::starts;
  const std::int64_t bound = operands_[Input::q].shape[0] + 1;
  while (next_number_ < operands_[Input::lengths].shape[0]) {
    const std::int64_t number = next_number_++;
    const std::int64_t first = has_starts ? integer(Input::starts, number) : number;
    const std::int64_t last = has_starts ? integer(Input::starts, number + 1) : number + 1;
    if (!check(first, number == 0 ? 1 : bound, next_token_) || !check(last, bound, first)) continue;
    next_token_ = last;
    const Sequence sequence{number, integer(Input::lengths, number), first, last - first};
    if (sequence.tokens > 0 && has_pages(sequence)) return sequence;
  }
  return std::nullopt;
}

void PagedCache::report() const {
  if (fault_) ir::refuse_index(ir::Indexer::kv_cache, fault_->index, fault_->size);
}

MatrixView PagedCache::queries(std::int64_t token, std::int64_t head, std::int64_t heads) const {
  return rows_of(Input::q, token, head, 1, heads);
}

MatrixView PagedCache::results(std::int64_t token, std::int64_t head, std::int64_t heads) const {
  return rows_of(result_, token, head, 1, heads);
}

void PagedCache::write(const Sequence& sequence, std::int64_t head, float* scratch,
                       std::int64_t rows) const {
  for (const auto& [fresh, cache] :
       {std::pair{Input::k, Input::key_cache}, std::pair{Input::v, Input::value_cache}}) {
    for (std::int64_t done = 0; done < sequence.tokens;) {
      const std::int64_t most = std::min(rows, sequence.tokens - done);
      const MatrixView to = slots(cache, sequence, head, sequence.length + done, most);
      const MatrixView from = rows_of(fresh, sequence.first_token + done, head, 0, to.rows);
      simd_.load(from, scratch, padded_pitch(dim_));
      simd_.store(scratch, padded_pitch(dim_), to);
      done += to.rows;
    }
  }
}

void PagedCache::read(Input cache, const Sequence& sequence, std::int64_t head, std::int64_t first,
                      std::int64_t count, float* to) const {
  for (std::int64_t done = 0; done < count;) {
    const MatrixView from = slots(cache, sequence, head, first + done, count - done);
    simd_.load(from, to + done * padded_pitch(dim_), padded_pitch(dim_));
    done += from.rows;
  }
}

std::int64_t PagedCache::integer(Input input, std::int64_t row, std::int64_t column) const {
  const Tile element{{row, column}, {}, {}};
  return reinterpret_cast<const std::int32_t*>(bases_[input])[element.offset(operands_[input])];
}

bool PagedCache::check(std::int64_t index, std::int64_t size, std::int64_t least) {
  if (index >= least && index < size) return true;
  if (!fault_) fault_ = {index, size};
  return false;
}

bool PagedCache::has_pages(const Sequence& sequence) {
  const std::int64_t capacity = operands_[Input::page_table].shape[1] * page_size_;
  if (!check(sequence.length, capacity) || !check(sequence.end() - 1, capacity)) return false;
  const std::int64_t pages = operands_[Input::key_cache].shape[0];
  const std::int64_t last = ceil_div(sequence.end(), page_size_);
  for (std::int64_t entry = first_key(sequence.length) / page_size_; entry < last; ++entry) {
    if (!check(integer(Input::page_table, sequence.number, entry), pages)) return false;
  }
  return true;
}

MatrixView PagedCache::rows_of(std::size_t operand, std::int64_t token, std::int64_t head, int axis,
                               std::int64_t rows) const {
  return Tile{{token, head}, {axis, rows}, {2, dim_}}.of(operands_[operand], bases_[operand]);
}

MatrixView PagedCache::slots(Input cache, const Sequence& sequence, std::int64_t head,
                             std::int64_t position, std::int64_t most) const {
  const std::int64_t page = integer(Input::page_table, sequence.number, position / page_size_);
  const std::int64_t slot = position % page_size_;
  const Tile tile{{page, head, slot}, {2, std::min(most, page_size_ - slot)}, {3, dim_}};
  return tile.of(operands_[cache], bases_[cache]);
}

}  // namespace tenslet::cpu
