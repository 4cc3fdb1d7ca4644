#include "backends/webgpu/plan/step.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/expr.hpp"

namespace tenslet::webgpu {
namespace {

/// Shaders count in 32 bits, with room to step past an end.
constexpr std::int64_t max_count = std::int64_t{1} << 31;

/// Of one operation. On a device that needs so many, they would take hours.
constexpr std::int64_t max_dispatches = 1 << 15;

/// What the exchanges of shaders/team_reduce.wgsl may take: two of vec4.
constexpr std::int64_t team_bytes = std::int64_t{2} * 16 * max_threads;

/// Whether each packet is four neighbours at an address that one access can take.
bool is_contiguous(const Space& piece, const Operand& operand) {
  const auto packet_bytes = static_cast<std::int64_t>(4 * size_of(operand.dtype));
  if (operand.alignment < packet_bytes || piece.start_bytes(operand) % packet_bytes != 0) {
    return false;
  }
  for (std::size_t at = 0; at < piece.axes.size(); ++at) {
    const Axis& axis = piece.axes[at];
    const std::int64_t stride = operand.strides[at];
    if (axis.label == operand.along ? stride != 1 : axis.size > 1 && stride % 4 != 0) return false;
  }
  return true;
}

Accessor::Unit unit_of(const Space& piece, const Operand& operand, bool has_packets,
                       const Target& target) {
  if (operand.is_atomic) return Accessor::Unit::atomic;
  if (!operand.is_written) return has_packets ? Accessor::Unit::packet : Accessor::Unit::word;
  if (has_packets && piece.count(operand.along) % 4 == 0) return Accessor::Unit::packet;
  if (size_of(operand.dtype) == 4) return Accessor::Unit::word;
  const bool is_native = operand.dtype == float16 && target.has_f16 && !has_packets;
  return is_native ? Accessor::Unit::f16 : Accessor::Unit::atomic;
}

std::string value_type(DType dtype) {
  if (!ir::is_loadable(dtype)) return "u32";
  return ir::type_of(dtype) == ir::Type::f32 ? "f32" : "i32";
}

}  // namespace

Step::Step(std::string name, std::string_view shader, const Space& piece, const Target& target)
    : name_(std::move(name)), target_(target) {
  define("shader", std::string(shader));
  define("uses_subgroups", 0);
  define("labels", "");
  add_parameter("zero", 0);
  for (const Operand& operand : piece.operands) add_accessor(piece, operand);
  for (const Axis& axis : piece.axes) {
    if (&axis == &piece.axis(axis.label)) add_label(piece, axis.label);
  }
}

void Step::define(std::string name, Constant value) {
  constants_.insert_or_assign(std::move(name), std::move(value));
}

void Step::add_parameter(std::string_view name, std::int64_t value) {
  require<UnsupportedError>(value >= -max_count && value < 2 * max_count,
                            "{}: WebGPU counts in 32 bits, which do not hold {} = {}", name_, name,
                            value);
  require<UnsupportedError>(4 * std::ssize(parameters_) < max_parameter_bytes,
                            "{}: too many operands and axes for one WebGPU shader", name_);
  append("parameters", name);
  parameters_.push_back(static_cast<std::uint32_t>(value));
}

void Step::add_scalars(int count) {
  for (int number = 0; number < count; ++number)
    add_scalar(fmt::format("scalar{}", number), number);
}

void Step::add_scalar(std::string_view name, int number) {
  scalars_.push_back({parameters_.size(), number});
  add_parameter(name, 0);
}

void Step::skip_scalars(int count) {
  for (Scalar& scalar : scalars_) scalar.number += count;
}

void Step::add_fault() {
  accessors_.push_back({.name = "fault",
                        .dtype = uint32,
                        .place = {.kind = Place::Kind::fault},
                        .bytes = 16,
                        .is_written = true,
                        .unit = Accessor::Unit::atomic,
                        .start_parameter = parameters_.size()});
  add_parameter("fault_start", 0);
}

void Step::set_grid(std::int64_t groups, std::int64_t threads, std::int64_t workgroup_bytes) {
  require<UnsupportedError>(workgroup_bytes <= target_.workgroup_bytes && threads <= max_threads,
                            "{}: a workgroup of {} threads and {} bytes is past the limits of {} "
                            "and {}",
                            name_, threads, workgroup_bytes, max_threads, target_.workgroup_bytes);
  require<UnsupportedError>(groups <= max_count, "{}: {} workgroups are past the limit of {}",
                            name_, groups, max_count);
  define("threads", threads);
  add_parameter("groups", groups);
  range_parameters_ = parameters_.size();
  for (const char* name : {"first_group", "end_group", "grid_width"}) add_parameter(name, 0);
  threads_ = threads;
  set_range(0, groups);
}

void Step::set_range(std::int64_t first, std::int64_t count) {
  const std::int64_t height = ceil_div(count, max_grid_side);
  grid_ = {static_cast<std::uint32_t>(ceil_div(count, height)), static_cast<std::uint32_t>(height)};
  groups_ = count;
  parameters_[range_parameters_] = static_cast<std::uint32_t>(first);
  parameters_[range_parameters_ + 1] = static_cast<std::uint32_t>(first + count);
  parameters_[range_parameters_ + 2] = grid_[0];
}

double Step::workgroup_work() const {
  const double packet = static_cast<double>(accessors_.size()) * packet_access_work +
                        static_cast<double>(instructions_) * packet_instruction_work;
  return main_loop_work_ + static_cast<double>(threads_ * packets_per_thread_) * packet;
}

void Step::append_bounded(std::vector<Step>& steps) && {
  const double limit = target_.max_dispatch_work();
  if (work() <= limit) return steps.push_back(std::move(*this));

  // A software adapter has no watchdog.
  require<UnsupportedError>(target_.is_software || workgroup_work() <= limit,
                            "{}: one workgroup would take about {:.2g} operations, but past {:.2g} "
                            "the driver might reset this WebGPU device",
                            name_, workgroup_work(), limit);
  const auto most = static_cast<std::int64_t>(std::max(1.0, limit / workgroup_work()));
  const std::int64_t dispatches = ceil_div(groups_, most);
  require<UnsupportedError>(std::ssize(steps) + dispatches <= max_dispatches,
                            "{}: this would take more than {} dispatches under WebGPU", name_,
                            max_dispatches);
  const std::int64_t each = ceil_div(groups_, dispatches);
  for (std::int64_t first = 0; first < groups_; first += each) {
    steps.emplace_back(*this).set_range(first, std::min(each, groups_ - first));
  }
}

void Step::set_teams(std::int64_t count, Teams teams) {
  define("uses_subgroups", target_.has_subgroups);
  add_parameter("team_bits", std::countr_zero(static_cast<std::uint64_t>(teams.members)));
  add_parameter("team_shift", std::countr_zero(static_cast<std::uint64_t>(teams.spacing)));
  set_grid(ceil_div(count, max_threads / teams.members), max_threads, team_bytes);
}

void Step::add_accessor(const Space& piece, const Operand& operand) {
  const std::string& name = operand.name;
  const bool has_packets = piece.count(operand.along) > 1;
  const std::int64_t step = has_packets ? piece.stride(operand, operand.along) : 0;
  append("accessors", name);
  define(name + ".dtype", std::string(to_string(operand.dtype)));
  define(name + ".bytes", static_cast<std::int64_t>(size_of(operand.dtype)));
  define(name + ".type", value_type(operand.dtype));
  define(name + ".packet", std::string(packet_type(operand.dtype)));
  define(name + ".along", std::string(operand.along));
  define(name + ".is_written", operand.is_written);
  const bool is_packed = step == 1 && is_contiguous(piece, operand);
  define(name + ".packing", is_packed ? "contiguous" : step == 0 ? "repeated" : "strided");
  add_parameter(name + "_step", step);

  Place place = operand.place;
  place.offset += piece.start_bytes(operand);
  if (place.kind == Place::Kind::position) {
    define(name + ".unit", "position");
    add_parameter(name + "_start", place.offset & std::numeric_limits<std::uint32_t>::max());
    add_parameter(name + "_high", place.offset >> 32);
    return;
  }
  accessors_.push_back({.name = name,
                        .dtype = operand.dtype,
                        .place = place,
                        .bytes = piece.span(operand),
                        .is_written = operand.is_written,
                        .unit = unit_of(piece, operand, is_packed, target_),
                        .start_parameter = parameters_.size()});
  add_parameter(name + "_start", 0);
}

void Step::add_label(const Space& piece, Label label) {
  require<UnsupportedError>(piece.count(label) <= max_count,
                            "{}: an axis of {} is past the limit of {} under WebGPU", name_,
                            piece.count(label), max_count);
  const std::vector<std::size_t> numbers = piece.axes_of({label});
  append("labels", label);
  define(fmt::format("{}.rank", label), std::ssize(numbers));
  add_parameter(fmt::format("{}_count", label), piece.count(label));
  for (std::size_t at = 0; at < numbers.size(); ++at) {
    const std::int64_t size = piece.axes[numbers[at]].size;
    if (at > 0) add_parameter(fmt::format("{}_size{}", label, at), size);
    for (const Operand& operand : piece.operands) {
      add_parameter(fmt::format("{}_stride{}_{}", label, at, operand.name),
                    size == 1 ? 0 : operand.strides[numbers[at]]);
    }
  }
}

void Step::append(const std::string& list, std::string_view word) {
  auto& words = std::get<std::string>(constants_.try_emplace(list, "").first->second);
  if (!words.empty()) words += ' ';
  words += word;
}

std::string_view packet_type(DType dtype) {
  return size_of(dtype) == 4 ? "vec4u" : size_of(dtype) == 2 ? "vec2u" : "u32";
}

std::int64_t power_of_two(std::int64_t wanted, std::int64_t most) {
  const auto bounded = static_cast<std::uint64_t>(std::clamp<std::int64_t>(wanted, 1, most));
  return static_cast<std::int64_t>(std::bit_ceil(bounded));
}

}  // namespace tenslet::webgpu
