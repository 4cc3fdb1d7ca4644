#include "distributed/bucket.hpp"

#include <tenslet/ops.hpp>

#include "base/arithmetic.hpp"

namespace tenslet::distributed {
namespace {

/// Members start at multiples of this many elements, so that their copies use the widest loads.
/// What lies between them is exchanged, but never read.
constexpr std::int64_t alignment = 16;

}  // namespace

Tensor Bucket::allocate() const { return empty({starts.back()}, dtype, members.front().device()); }

Tensor Bucket::part(const Tensor& buffer, std::size_t at) const {
  return buffer.slice(0, starts[at], starts[at] + members[at].numel()).reshape(members[at].shape());
}

std::vector<Bucket> make_buckets(std::span<const Tensor> tensors, std::int64_t bytes,
                                 std::optional<DType> dtype) {
  std::vector<Bucket> buckets;
  for (const Tensor& tensor : tensors) {
    const DType held = dtype.value_or(tensor.dtype());
    const auto takes_it = [&](const Bucket& bucket) {
      return bucket.dtype == held && bucket.members.front().device() == tensor.device() &&
             bucket.starts.back() * static_cast<std::int64_t>(size_of(held)) < bytes;
    };
    if (buckets.empty() || !takes_it(buckets.back())) buckets.push_back({.dtype = held});
    Bucket& bucket = buckets.back();
    bucket.members.push_back(tensor);
    bucket.starts.push_back(bucket.starts.back() + round_up(tensor.numel(), alignment));
  }
  return buckets;
}

}  // namespace tenslet::distributed
