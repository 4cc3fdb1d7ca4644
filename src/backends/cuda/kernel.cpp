#include "backends/cuda/kernel.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr int max_tensor_map_rank = 5;
constexpr std::array<std::int64_t, 3> max_grid{std::numeric_limits<int>::max(), 65535, 65535};

/// Refuses what would be cut short on its way to the driver, which checks the rest.
void require_expressible(const Step& step) {
  for (std::size_t axis = 0; axis < max_grid.size(); ++axis) {
    require<UnsupportedError>(step.grid[axis] >= 1 && step.grid[axis] <= max_grid[axis],
                              "{}: axis {} of a grid has 1 to {} blocks, but this one has {}",
                              step.name, axis, max_grid[axis], step.grid[axis]);
  }
  require<UnsupportedError>(step.parameters.size() <= Parameters::capacity,
                            "{}: a kernel takes {} bytes of parameters, but this one has {}",
                            step.name, Parameters::capacity, step.parameters.size());
  for (const auto& [at, map] : step.parameters.tensor_maps()) {
    const int rank = map.sizes.size();
    require<UnsupportedError>(rank <= max_tensor_map_rank &&
                                  map.box.size() == (map.windows ? 2 : rank) &&
                                  map.pitches.size() == rank - 1,
                              "{}: no tensor map has sizes {}, pitches {} and box {}", step.name,
                              map.sizes, map.pitches, map.box);
  }
}

CUtensorMapDataType element_type(const TensorMap& map) {
  switch (map.dtype) {
    case float32:
      return map.tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case float16:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case bfloat16:
      return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    default:
      break;
  }
  switch (size_of(map.dtype)) {
    case 1:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2:
      return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4:
      return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default:
      return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle swizzle_of(const TensorMap& map) {
  switch (map.swizzle_bytes) {
    case 32:
      return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64:
      return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128:
      return CU_TENSOR_MAP_SWIZZLE_128B;
    default:
      return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

template <class T>
std::array<T, max_tensor_map_rank> to_array(const Dims& dims) {
  std::array<T, max_tensor_map_rank> values{};
  for (int axis = 0; axis < dims.size(); ++axis) values[axis] = static_cast<T>(dims[axis]);
  return values;
}

CUtensorMap encode(const Current& driver, const Stage& stage, const TensorMap& map,
                   CUdeviceptr address) {
  static constexpr std::array<cuuint32_t, max_tensor_map_rank> every_element{1, 1, 1, 1, 1};
  // With 256 bytes, products whose rows straddle lines of L2 take up to 13% longer.
  constexpr CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap encoded{};
  const auto attempt = [&](const auto& entry, auto... box) {
    return entry.attempt(&encoded, element_type(map), map.sizes.size(),
                         reinterpret_cast<void*>(address), to_array<cuuint64_t>(map.sizes).data(),
                         to_array<cuuint64_t>(map.pitches).data(), box...,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(map), promotion,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  const auto box = to_array<cuuint32_t>(map.box);
  const std::optional<TensorMap::Windows>& windows = map.windows;
  const CUresult result =
      windows ? attempt(driver->encode_patch_map, windows->lower.data(), windows->upper.data(),
                        box[0], box[1],
                        to_array<cuuint32_t>({1, windows->stride[0], windows->stride[1], 1}).data())
              : attempt(driver->encode_tensor_map, box.data(), every_element.data());
  if (result != CUDA_SUCCESS) {
    const std::string subject = fmt::format(
        "{}'s tensor map ({} at {:#x}, sizes {}, pitches {}, box {}, swizzle {})", stage.name,
        map.dtype, address, map.sizes, map.pitches, map.box, map.swizzle_bytes);
    driver->check(result, subject.c_str());
  }
  return encoded;
}

}  // namespace

bool Stage::reports_faults() const {
  return std::ranges::any_of(parameters.addresses(), [](const Parameters::Hole<Place>& hole) {
    return hole.filling.kind == Place::Kind::fault;
  });
}

Kernel::Kernel(Plan plan, Modules& modules)
    : extents(std::move(plan.extents)),
      inputs(plan.inputs),
      operand_bytes(std::reduce(extents.begin(), extents.end())) {
  workspace_bytes = plan.workspace_bytes;
  launches = static_cast<int>(plan.steps.size());
  for (Step& step : plan.steps) {
    require_expressible(step);
    CUfunction function = modules.load(step);
    name += (name.empty() ? "" : " + ") + step.name;
    stages.push_back(
        {.name = std::move(step.name),
         .call = {.function = function,
                  .grid = {static_cast<unsigned>(step.grid[0]), static_cast<unsigned>(step.grid[1]),
                           static_cast<unsigned>(step.grid[2])},
                  .threads = static_cast<unsigned>(step.threads),
                  .shared_bytes = static_cast<unsigned>(step.shared_bytes),
                  .is_cooperative = step.is_cooperative},
         .parameters = std::move(step.parameters)});
  }
}

template <class T>
void Arguments::fill(std::size_t at, const T& value) {
  std::memcpy(&image_[at], &value, sizeof(T));
}

Arguments::Arguments(const Context& context, const Stage& stage, const runtime::Launch& launch,
                     const LaunchOptions& options) {
  const auto& [ready, is_backwards] = options;
  const auto locate = [&](const Place& place) -> CUdeviceptr {
    if (place.kind == Place::Kind::fault) return pointer_to(launch.fault);
    const bool scratch = place.kind == Place::Kind::workspace;
    return pointer_to(scratch ? launch.workspace : launch.operands[place.operand]) + place.offset;
  };
  const Parameters& parameters = stage.parameters;
  const auto padding = std::ranges::copy(parameters.bytes(), image_.begin()).out;
  std::fill_n(padding, parameters.size() - parameters.bytes().size(), std::byte{0});
  for (const auto& [at, place] : parameters.addresses()) fill(at, locate(place));
  for (const auto& [at, place] : parameters.ready_flags()) {
    fill(at, std::uint32_t{std::ranges::find(ready, place.operand) != ready.end()});
  }
  if (const std::optional<std::size_t>& at = parameters.traversal())
    fill(*at, std::uint32_t{is_backwards});
  for (const auto& [at, number] : parameters.scalars()) fill(at, launch.scalars[number]);
  if (parameters.tensor_maps().empty()) return;
  const Current driver(context);
  for (const auto& [at, map] : parameters.tensor_maps()) {
    fill(at, encode(driver, stage, map, locate(map.place)));
  }
}

}  // namespace tenslet::cuda
