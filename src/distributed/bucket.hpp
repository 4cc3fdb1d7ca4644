// Many tensors in one buffer, since a collective costs much the same for a byte as for a megabyte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <tenslet/tensor.hpp>

namespace tenslet::distributed {

struct Bucket {
  /// A new buffer for it.
  Tensor allocate() const;
  /// Where member number `at` lies in that buffer, in its own shape.
  Tensor part(const Tensor& buffer, std::size_t at) const;

  std::vector<Tensor> members;
  /// In elements. There is one more than there are members.
  std::vector<std::int64_t> starts{0};
  DType dtype;
};

/// Divides tensors into runs of one device, each of which closes once it holds `bytes`. They are
/// held as `dtype`. Without that they are held as they are, and a run has one dtype too.
std::vector<Bucket> make_buckets(std::span<const Tensor> tensors, std::int64_t bytes,
                                 std::optional<DType> dtype);

}  // namespace tenslet::distributed
