// From a problem to the kernels that solve it. Planning is a pure function of the problem and the
// target: it needs neither a driver nor a compiler.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "backends/common/planning.hpp"
#include "ir/primitive.hpp"

namespace tenslet::cuda {

using common::Place;
using common::View;
using common::views_of;

/// What planning knows of a device.
struct Target {
  /// 90 for sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  /// The most that one block may opt in to.
  int shared_bytes = 0;
  std::int64_t l2_bytes = 0;

  /// The shared memory that the system keeps for each block.
  int reserved_shared_bytes() const { return architecture >= 80 ? 1024 : 0; }
};

inline constexpr std::size_t tensor_map_bytes = 128;
inline constexpr std::size_t tensor_map_alignment = 64;

/// How Hopper's TMA sees a tensor. Axis 0 is the innermost, and is contiguous. Reads past
/// an edge give zeros, and writes there are dropped, except within the 16 bytes that hold a row's
/// end.
struct TensorMap {
  Place place;
  DType dtype = float32;
  /// Whether float32 is rounded to TF32 as it loads.
  bool tf32 = false;
  Dims sizes;
  /// In bytes, for axes 1 and up.
  Dims pitches;
  Dims box;
  /// 0, 32, 64 or 128.
  int swizzle_bytes = 0;

  /// Makes it a map of an image's patches, with axes channel, x, y and image. A box is then
  /// [channels, pixels], and its pixels are windows whose corners run, `stride` apart, from `lower`
  /// up to `upper` past the image's last element. Pairs are along x, then y.
  struct Windows {
    std::array<int, 2> lower;
    std::array<int, 2> upper;
    std::array<int, 2> stride;
  };
  std::optional<Windows> windows;
};

/// The image of a kernel's one parameter, a struct. Add its members in order: each is aligned as
/// the compiler would. Addresses, tensor maps and scalars are holes, filled in at launch.
class Parameters {
 public:
  /// The most bytes that a kernel takes, from sm_70 and CUDA 12.1 on.
  static constexpr std::size_t capacity = 32764;

  template <class T>
  struct Hole {
    std::size_t at;
    T filling;
  };

  /// Adds a number, or a struct of numbers.
  template <class T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    append(&value, sizeof(T), alignof(T));
  }
  void add_address(const Place& place);
  void add_tensor_map(const TensorMap& map);
  /// Adds a `u32` that says whether the place is ready: no kernel that may still be running
  /// writes it. A kernel may then read it before `grid_dependency_wait`.
  void add_ready_flag(const Place& place);
  /// Adds the kernel's one `Traversal`, of kernels/common.cuh.
  void add_traversal();
  /// Adds the launch's scalar of that number, as a `Word`.
  void add_scalar(int number);
  /// Adds a `Scalars<count>` of kernels/common.cuh, holding the launch's scalars from `first` on.
  void add_scalars(int count, int first = 0);
  /// Pads to a multiple of `alignment`: for the start and the end of a nested struct.
  void align(std::size_t alignment);

  /// The struct's size, with the padding at its end.
  std::size_t size() const;
  const std::vector<std::byte>& bytes() const { return bytes_; }
  const std::vector<Hole<Place>>& addresses() const { return addresses_; }
  const std::vector<Hole<TensorMap>>& tensor_maps() const { return tensor_maps_; }
  const std::vector<Hole<Place>>& ready_flags() const { return ready_flags_; }
  const std::vector<Hole<int>>& scalars() const { return scalars_; }

  const std::optional<std::size_t>& traversal() const { return traversal_; }

 private:
  std::size_t append(const void* value, std::size_t size, std::size_t alignment);

  std::vector<std::byte> bytes_;
  std::size_t alignment_ = 1;
  std::vector<Hole<Place>> addresses_;
  std::vector<Hole<TensorMap>> tensor_maps_;
  std::vector<Hole<Place>> ready_flags_;
  std::vector<Hole<int>> scalars_;
  std::optional<std::size_t> traversal_;
};

/// Adds a `Divisor` of kernels/layout.cuh, of 32 bits or 64.
void add_divisor(Parameters& parameters, std::int64_t value, bool wide = false);

/// One kernel launch. A kernel is a struct in kernels/ with a `Parameters` type and a static `run`.
/// On sm_90 and later it may start before its predecessor has finished, so every thread calls
/// `grid_dependency_wait` before it touches global memory that is not ready.
struct Step {
  /// The entry point's name, as profilers show it.
  std::string name;
  /// The file in kernels/ that defines the kernel.
  std::string header;
  /// Generated declarations, ending in `using Kernel = ...;`. No size of the problem that varies
  /// with the number of tokens appears here.
  std::string definitions;

  std::array<std::int64_t, 3> grid{1, 1, 1};
  int threads = 0;
  /// How many blocks the compiler must leave room for on one multiprocessor.
  int resident_blocks = 1;
  /// Blocks in a cluster, along x.
  int cluster = 1;
  /// Dynamic shared memory.
  int shared_bytes = 0;
  /// Whether its blocks wait for one another. The driver then starts them only all together.
  bool is_cooperative = false;
  /// Whether it needs a large L1 for its loads in flight. A multiprocessor gives L1 more of its
  /// memory only while it is idle, so such a kernel does not start beside a GEMM. It must have no
  /// dynamic shared memory.
  bool prefers_l1 = false;
  Parameters parameters;

  /// The whole translation unit. It asserts that the two sides agree on the parameters' size.
  std::string source() const;
};

struct Plan : common::ScratchAllocator<Plan> {
  std::vector<Step> steps;
  std::int64_t workspace_bytes = 0;
  /// Which of the candidate kernels was asked for, and how many there were.
  int choice = 0;
  int choices = 1;
  /// The bytes that each operand spans. The first `inputs` of them are only read.
  std::vector<std::int64_t> extents;
  std::size_t inputs = 0;
};

/// Choice 0 is the kernel that is expected to be fastest. The others are for measuring that.
Plan make_plan(const ir::Problem& problem, const Target& target, int choice = 0);

/// The veto on fusion.
bool supports(const ir::Problem& problem, const Target& target);

}  // namespace tenslet::cuda
